"""ibstatus. Rules are in ports.py."""

import re

from .port_report import PortReport, port_tool, report_of
from .ports import read_port
from .values import key_value, lines_of

_PORT = re.compile(r"Infiniband device ['\u2018]([^'\u2019\s]{1,64})['\u2019] port ([0-9]{1,3}) status")


def parse(text: str) -> PortReport:
    blocks: list[tuple[str, int, dict[str, str]]] = []
    for line in lines_of(text):
        if port := _PORT.match(line):
            blocks.append((port[1], int(port[2]), {}))
        elif blocks:
            blocks[-1][2].setdefault(*key_value(line))
    ports = (
        read_port(
            device,
            number,
            state=fields.get("state"),
            physical_state=fields.get("phys state"),
            rate=fields["rate"] if "Gb" in fields.get("rate", "") else None,
            link_layer=fields.get("link_layer"),
            lid=fields.get("base lid"),
        )
        for device, number, fields in blocks
    )
    return report_of(ports, text)


TOOL = port_tool("ibstatus", "ibstatus", _PORT.pattern, parse)
