"""What a probe returned, unchanged, so that a finding can be traced to it and judged again."""

import zlib
from dataclasses import dataclass, field

import msgspec

CHECK_TITLES = {
    "reach": "Reach",
    "host": "Host",
    "versions": "Software versions",
    "kernel-log": "Kernel log",
    "processes": "Processes",
    "network": "Network",
    "connection": "TCP round trip",
    "paths": "Paths to other nodes",
    "rdma": "InfiniBand and RoCE",
    "flow-control": "Flow control",
    "switches": "Switches",
    "gpu": "GPUs",
    "gpu-topology": "GPU-to-NIC affinity",
    "nvlink": "NVLink",
    "pcie": "PCIe links",
    "acs": "PCIe ACS",
    "mounts": "Mounts",
    "raid": "RAID",
}


@dataclass(frozen=True, kw_only=True)
class CheckOutput:
    outputs: dict[str, str] = field(default_factory=dict)  # by file or command line
    problem: str | None = None  # absent (no such hardware), missing, forbidden, hung or failed
    reason: str = ""

    def text(self, source: str) -> str:
        return self.outputs.get(source, "")

    def tree(self, source: str) -> dict[str, str]:
        """Small files that were kept as `path = value` lines."""
        lines = (line.partition(" =") for line in self.text(source).splitlines())
        return {path: value.strip() for path, _, value in lines}

    def folders(self, source: str) -> dict[str, dict[str, str]]:
        """The same, by the first folder of each path."""
        return by_folder(self.tree(source))


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Why a node gave no answer."""

    kind: str  # dead, kept-out (by the site's policy) or not-probed (the fault may be in our own set-up)
    message: str
    problem: str = ""  # as the transport named it


@dataclass(frozen=True, kw_only=True)
class Reach:
    setup_ms: float | None = None  # logging in; it includes Python's start where the two cannot be told apart
    clock_offset_ms: float | None = None  # the node's clock minus the worker's
    clock_error_ms: float | None = None
    worker_boot_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class NodeProbe:
    host: str
    probed_at: float
    failure: Failure | None = None
    reach: Reach = field(default_factory=Reach)
    checks: dict[str, CheckOutput] = field(default_factory=dict)

    def pack(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self), 3)

    @classmethod
    def unpack(cls, packed: bytes) -> "NodeProbe":
        return msgspec.json.decode(zlib.decompress(packed), type=cls)


def by_folder(files: dict[str, str]) -> dict[str, dict[str, str]]:
    folders: dict[str, dict[str, str]] = {}
    for path, value in files.items():
        folder, _, rest = path.partition("/")
        folders.setdefault(folder, {})[rest] = value
    return folders


def under(files: dict[str, str], prefix: str) -> dict[str, str]:
    return {path.removeprefix(prefix): value for path, value in files.items() if path.startswith(prefix)}
