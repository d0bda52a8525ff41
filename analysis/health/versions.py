"""Software and firmware versions, which should be the same on nodes of one type."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..findings import Finding, Severity
from ..tools.peers import odd_ones
from .facts import NodeFacts
from .findings import HealthCode
from .raw import CheckOutput

# Ranks of one job must agree on these. The rest differ for a while in any rolling upgrade.
MUST_MATCH = ("torch", "NCCL", "GPU driver")
_PACKAGES = {
    "torch": re.compile(r"^torch-([0-9][\w.+]*?)(?:-py[0-9.]+)?\.(?:dist|egg)-info", re.MULTILINE),
    "NCCL": re.compile(r"^(?:nvidia_nccl_cu[0-9]+-|libnccl\.so\.)([0-9]+\.[0-9]+\.[0-9]+)", re.MULTILINE),
}
_MODULES = {"nvidia": "GPU driver", "amdgpu": "GPU driver", "mlx5_core": "NIC driver"}


def read(check: CheckOutput) -> dict[str, Any]:
    found = {name: pattern.search(check.text("packages")) for name, pattern in _PACKAGES.items()}
    modules = check.folders("/sys/module")
    drivers = {name: modules[module]["version"] for module, name in _MODULES.items() if module in modules}
    return {"packages": {name: match[1] for name, match in found.items() if match} | drivers}


def compare(nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
    versions = {node.host: node.versions for node in nodes}
    for name in sorted({name for known in versions.values() for name in known}):
        usual, odd = odd_ones({host: known[name] for host, known in versions.items() if name in known})
        for host in odd:
            yield Finding(
                code=HealthCode.VERSION_MISMATCH,
                severity=Severity.WARNING if name in MUST_MATCH else Severity.INFO,
                subject=name,
                summary=f"It has {versions[host][name]}, while its peers have {usual}.",
                evidence=(f"{name}: {versions[host][name]}",),
                next_step=f"Install {usual}, or finish the upgrade on the others.",
                host=host,
            )
