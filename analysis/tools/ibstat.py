"""ibstat. Rules are in ports.py."""

import re

from .port_report import PortReport, port_tool, report_of
from .ports import read_port
from .values import key_value, lines_of

_DEVICE = re.compile(r"CA:? ['\u2018]([^'\u2019\s]{1,64})['\u2019]")
_PORT = re.compile(r"Port ([0-9]{1,3}):")


def parse(text: str) -> PortReport:
    blocks: list[dict[str, str]] = []
    card: dict[str, str] = {}
    fields = card
    for line in lines_of(text):
        key, value = key_value(line)
        if device := _DEVICE.match(line):
            fields = card = {"device": device[1]}
        elif "device" in card and (
            (port := _PORT.match(line)) or (key == "state" and (fields is card or key in fields))
        ):
            # grep can take the `Port 1:` line away.
            number = port[1] if port else str(int(fields.get("number", 0)) + 1)
            fields = card | {"number": number} | ({} if port else {key: value})
            blocks.append(fields)
        elif key not in ("device", "number"):
            fields[key] = value
    if blocks and list(blocks[-1])[-1] == "rate" and list(blocks[0])[-1] != "rate":
        del blocks[-1]["rate"]  # the text stops on this line, so a 400 may have been cut to 40
    elif len(blocks) == 1 and text.rstrip(" ").endswith(f"Rate: {blocks[0].get('rate')}"):
        del blocks[0]["rate"]
    ports = (
        read_port(
            block["device"],
            int(block["number"]),
            state=block.get("state"),
            physical_state=block.get("physical state"),
            rate=block.get("rate"),
            link_layer=block.get("link layer"),
            adapter=block.get("ca type"),
            firmware=block.get("firmware version"),
            lid=block.get("base lid"),
        )
        for block in blocks
    )
    return report_of(ports, text)


TOOL = port_tool("ibstat", "ibstat", rf"{_DEVICE.pattern}|ibpanic: .{{0,60}}IB device", parse)
