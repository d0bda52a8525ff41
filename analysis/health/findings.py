"""Findings about a probed node, and the codes that only a probe can raise."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ..findings import Finding


class HealthCode(StrEnum):
    NODE_UNREACHABLE = "node-unreachable"
    NOT_PROBED = "not-probed"
    CLOCK_OFFSET = "clock-offset"
    CPU_HOG = "cpu-hog"
    CPU_GOVERNOR = "cpu-governor"
    MEMORY_LOW = "memory-low"
    HARDWARE_MISMATCH = "hardware-mismatch"
    MEMLOCK_LOW = "memlock-low"
    VERSION_MISMATCH = "version-mismatch"
    GPU_HUNG = "gpu-hung"
    GPU_NIC_MISALIGNED = "gpu-nic-misaligned"
    RAIL_MISWIRED = "rail-miswired"
    MOUNT_STALE = "mount-stale"
    MOUNT_MISSING = "mount-missing"
    DISK_FULL = "disk-full"
    HEAVY_IO = "heavy-io"


@dataclass(frozen=True, kw_only=True)
class NodeFinding(Finding):
    """`check` names the raw output that it came from. Only that check can clear it."""

    host: str
    check: str

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.host, self.code, self.subject


def from_check(check: str, findings: Iterable[Finding], host: str = "") -> Iterator[NodeFinding]:
    for finding in findings:
        fields: dict[str, Any] = vars(finding) | {"host": host or finding.host}
        yield NodeFinding(**fields, check=check)
