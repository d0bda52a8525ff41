"""ibv_devinfo, which shows rates only with `-v`. Rules are in ports.py."""

from dataclasses import replace

from .port_report import PortReport, port_tool, report_of
from .ports import Port, read_port
from .values import decimal, integer, key_value, lines_of


def parse(text: str) -> PortReport:
    blocks: list[dict[str, str]] = []
    card: dict[str, str] = {}
    fields = card
    for line in lines_of(text):
        key, value = key_value(line)
        if key == "hca_id":
            fields = card = {key: value}
        elif "hca_id" in card and (key == "port" or (key == "state" and fields is card)):
            fields = card | {key: value}
            blocks.append(fields)
        elif key in ("fw_ver", "vendor_part_id") or fields is not card:
            fields[key] = value
    return report_of(map(_port, blocks), text)


def _port(fields: dict[str, str]) -> Port:
    speed, mtu, part = (fields.get(key, "") for key in ("active_speed", "active_mtu", "vendor_part_id"))
    width, lane_gbit = integer(fields.get("active_width")), decimal(speed) if "Gb" in speed else None
    port = read_port(
        fields["hca_id"],
        integer(fields.get("port")) or 1,
        state=fields.get("state"),
        physical_state=fields.get("phys_state"),
        link_layer=fields.get("link_layer"),
        adapter=part and f"MT{part}" if fields["hca_id"].startswith("mlx") else part,
        firmware=fields.get("fw_ver"),
        lid=fields.get("port_lid"),
    )
    return replace(
        port,
        width=width,
        rate_gbit=width * lane_gbit if width and lane_gbit else None,
        active_mtu_bytes=integer(mtu) if "(" in mtu else None,
    )


TOOL = port_tool("ibv-devinfo", "ibv_devinfo -v", r"hca_id:\s+\S+|No IB devices found", parse)
