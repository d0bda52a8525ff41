"""A node's row in the topology view: each GPU, its NIC and its switch, and what is wrong on the way."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..findings import Finding, Severity
from .facts import NodeFacts
from .findings import HealthCode
from .rails import rails

_FAULTS = {
    "port-down": "Down",
    HealthCode.RAIL_MISWIRED: "Miswired",
    HealthCode.GPU_NIC_MISALIGNED: "Misaligned",
    "link-rate-low": "Slow",
    "link-flapping": "Flapping",
    "link-errors": "Errors",
}


@dataclass(frozen=True, kw_only=True)
class RailCell:
    gpu: str | None
    nic: str | None
    distance: str | None
    switch: str | None
    rate_gbit: float | None
    fault: str | None  # in a word
    severity: str | None
    detail: str | None


def rail_map(node: NodeFacts, findings: Sequence[Finding]) -> list[RailCell]:
    faults = [f for code in _FAULTS for f in findings if f.code == code and f.severity is not Severity.INFO]
    cells = []
    for rail in rails(node):
        fault = next((f for f in faults if f.subject in (rail.gpu, rail.port and rail.port.name)), None)
        cells.append(
            RailCell(
                gpu=rail.gpu,
                nic=rail.port.device if rail.port else None,
                distance=rail.distance,
                switch=rail.switch,
                rate_gbit=rail.port.rate_gbit if rail.port and rail.port.is_up else None,
                fault=_FAULTS[fault.code] if fault else None,
                severity=fault.severity.value if fault else None,
                detail=fault.summary if fault else None,
            )
        )
    return cells
