"""Where a benchmark would not run as the job does, and so cannot speak for it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

_FABRIC_PREFIXES = ("NCCL_", "RCCL_", "FI_", "UCX_")
# These change what is logged or how errors end a job, and nothing that a benchmark measures.
_HARMLESS = ("NCCL_DEBUG", "NCCL_ASYNC_ERROR", "NCCL_BLOCKING_WAIT", "NCCL_TOPO_DUMP", "FI_LOG", "UCX_LOG")
_VERSIONS = ("torch", "cuda", "nccl")
NOT_SET = "not set"


@dataclass(frozen=True)
class Difference:
    name: str
    job: str
    benchmark: str


def differences(
    job: Mapping[str, Sequence[str]], settings: Mapping[str, str], versions: Mapping[str, str]
) -> Iterator[Difference]:
    """`job` has the values that its ranks recorded, versions among them; the others are the benchmark's."""
    for name in _VERSIONS:
        if name in job and name in versions and versions[name] not in job[name]:
            yield Difference(f"{name} version", ", ".join(job[name]), versions[name])
    if "python" not in job:
        return  # only the recorder, which always notes this version, sees a job's variables
    for name in sorted({*job, *settings}):
        values = job.get(name, [NOT_SET])
        matters = name.startswith(_FABRIC_PREFIXES) and not name.startswith(_HARMLESS)
        if matters and settings.get(name, NOT_SET) not in values:
            yield Difference(name, ", ".join(values), settings.get(name, NOT_SET))


def is_mounted(path: str, mounts: Sequence[str]) -> bool:
    """Whether a container with these mounts, each SOURCE:TARGET, has the path."""
    return any(PurePosixPath(path).is_relative_to(mount.split(":")[1]) for mount in mounts)
