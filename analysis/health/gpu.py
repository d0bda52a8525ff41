"""GPUs and NVLink."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..findings import Finding, Severity
from ..tools import nvidia_smi, nvlink
from ..tools.codes import Code
from ..tools.gpus import Gpu, GpuReport, judge_gpus
from ..tools.values import counted, decimal, integer
from .facts import NodeFacts
from .findings import HealthCode
from .rating import Rating
from .raw import CheckOutput

_NVLINK_HEADING = re.compile(r"^GPU [0-9]+:", re.MULTILINE)  # GPUs without NVLink print nothing


def read(check: CheckOutput) -> dict[str, Any]:
    for command, text in check.outputs.items():
        if command.startswith("rocm-smi"):
            return {"gpus": _read_rocm_smi(text)}
        if command.startswith("nvidia-smi"):
            known = len(check.tree("/proc/driver/nvidia/gpus"))
            report = GpuReport() if known and "No devices were found" in text else nvidia_smi.parse(text)
            hidden = 0 if report.lost or report.driver_error else known - len(report.gpus)
            gap = f"The driver has {counted(hidden, 'GPU')} that a cgroup hides from this login."
            report = replace(report, attached=max(report.attached or 0, known) or None)
            return {"gpus": report, "gap": gap if hidden > 0 else None}
    return {}


def _read_rocm_smi(text: str) -> GpuReport:
    cards = json.loads(text[text.index("{") : text.rindex("}") + 1])
    gpus = []
    for name, card in cards.items():
        if name.startswith("card") and isinstance(card, dict):
            values = {key.lower(): str(value).strip("()") for key, value in card.items()}
            power = (
                values.get(f"{kind} graphics package power (w)") for kind in ("average", "current socket")
            )
            gpus.append(
                Gpu(
                    index=int(name.removeprefix("card")),
                    bus_id=values.get("pci bus"),
                    uuid=values.get("unique id"),
                    model=values.get("card series"),
                    utilisation_percent=integer(values.get("gpu use (%)")),
                    temperature_c=integer(values.get("temperature (sensor junction) (c)")),
                    sm_clock_mhz=integer(values.get("sclk clock speed:")),
                    power_w=decimal(next(filter(None, power), None)),
                    power_limit_w=decimal(values.get("max graphics package power (w)")),
                )
            )
    return GpuReport(gpus=tuple(gpus))


def read_nvlink(check: CheckOutput) -> dict[str, Any]:
    text = "\n".join(text for text in check.outputs.values() if _NVLINK_HEADING.search(text))
    return {"nvlinks": nvlink.parse(text)} if text else {}


def judge(node: NodeFacts, rating: Rating) -> Iterator[Finding]:
    if node.gpus:
        yield from judge_gpus(node.gpus)
    if "gpu" in node.hung:
        yield Finding(
            code=HealthCode.GPU_HUNG,
            severity=Severity.CRITICAL,
            subject="GPU driver",
            summary="The GPU tool hangs, as it does when a GPU or its driver has stopped responding.",
            evidence=(node.not_checked["gpu"],),
            next_step="Look for an Xid in dmesg, then drain and reboot the node. "
            "If it is only slow to start, turn on persistence mode.",
        )
    expected = rating.gpus if rating.gpus is not None else node.most_gpus
    if expected and node.gpu_count is not None and node.gpu_count < expected:
        source = f"{rating.name} has" if rating.gpus is not None else "it once had"
        yield Finding(
            code=Code.GPU_LOST,
            severity=Severity.CRITICAL,
            subject="GPUs",
            summary=f"{counted(node.gpu_count, 'GPU')}, while {source} {expected}.",
            evidence=(f"Attached GPUs: {node.gpu_count}",),
            next_step="Look for the missing GPU in lspci and dmesg, then power-cycle the node. "
            "If it was taken out on purpose, declare the node's type.",
        )
