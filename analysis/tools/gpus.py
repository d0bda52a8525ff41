"""A GPU, from any form of nvidia-smi's output, and its rules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..findings import Finding, Severity
from .codes import Code
from .pcie import PcieLink, degraded_link, wired_with_eight_lanes
from .peers import usual_high
from .values import counted

BUSY_PERCENT = 50  # below this a GPU may be lowering its clocks and link speed between kernels
DESKTOP_SLOTS = 2  # a desktop board splits its sixteen lanes between two slots
LOWERED_LIMIT_SHARE = 0.9  # of the default power limit; a smaller cut costs a few percent at most
MANY_CORRECTED_ERRORS = 10_000  # a few are normal; this many since the driver loaded is a failing cell
MANY_RETIRED_PAGES = 60  # NVIDIA's threshold for a return; the table holds 64
MANY_REMAPPED_ROWS = 8  # NVIDIA's limit for one bank's uncorrectable rows
# The hardware's slowdowns cut clocks by half or more; the driver's lower them step by step.
SLOWDOWNS = {
    "hw_thermal_slowdown": (Severity.CRITICAL, "hardware thermal slowdown"),
    "hw_power_brake_slowdown": (Severity.CRITICAL, "the power brake"),
    "hw_slowdown": (Severity.CRITICAL, "hardware slowdown"),
    "sw_thermal_slowdown": (Severity.WARNING, "thermal slowdown"),
}

_RESET = "Drain the node and reset the GPU (nvidia-smi -r) or reboot."
_REPLACE = "Drain the node, run dcgmi diag -r 3, and have the GPU replaced."


@dataclass(frozen=True, kw_only=True)
class MemoryHealth:
    corrected: int | None = None  # since the driver loaded
    uncorrected: int | None = None
    lifetime_uncorrected: int | None = None
    remapped_uncorrectable_rows: int | None = None
    retired_pages: int | None = None
    repair_pending: bool | None = None  # a row, page or channel is set aside at the next reset
    repair_failed: bool | None = None
    sram_threshold_exceeded: bool | None = None


@dataclass(frozen=True, kw_only=True)
class GpuProcess:
    pid: int
    name: str = ""
    memory_mib: int | None = None


@dataclass(frozen=True, kw_only=True)
class Gpu:
    index: int
    index_known: bool = True  # False where only the position in a part of the output is known
    bus_id: str | None = None
    uuid: str | None = None
    model: str | None = None
    utilisation_percent: int | None = None
    performance_state: str | None = None
    temperature_c: int | None = None
    sm_clock_mhz: int | None = None
    max_sm_clock_mhz: int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    memory_used_mib: int | None = None
    memory_total_mib: int | None = None
    clock_reasons: tuple[str, ...] | None = None  # those active, such as sw_power_cap
    link: PcieLink = field(default_factory=PcieLink)
    memory: MemoryHealth = field(default_factory=MemoryHealth)
    recovery_action: str | None = None  # what the driver asks for, such as a reset
    fault: str | None = None  # what nvidia-smi printed in place of its readings
    processes: tuple[GpuProcess, ...] = ()

    @property
    def name(self) -> str:
        return f"GPU {self.index if self.index_known else self.bus_id or f'#{self.index + 1}'}"

    @property
    def is_busy(self) -> bool:
        return (self.utilisation_percent or 0) >= BUSY_PERCENT


@dataclass(frozen=True, kw_only=True)
class LostGpu:
    name: str
    message: str


@dataclass(frozen=True, kw_only=True)
class GpuReport:
    gpus: tuple[Gpu, ...] = ()
    attached: int | None = None
    driver_version: str | None = None
    cuda_version: str | None = None
    lost: tuple[LostGpu, ...] = ()
    driver_error: str | None = None

    @property
    def shown(self) -> int:
        """A GPU that was sampled several times counts once."""
        return len({gpu.name for gpu in self.gpus})


def judge_gpus(report: GpuReport) -> Iterator[Finding]:
    yield from unreachable(report)
    shares_lanes = (report.attached or report.shown) <= DESKTOP_SLOTS
    for gpu in report.gpus:
        yield from throttled(gpu)
        yield from memory_errors(gpu)
        yield from needs_recovery(gpu)
        eight_lanes = wired_with_eight_lanes(gpu.model or "") or (shares_lanes and _idle_desktop_card(gpu))
        for found in degraded_link(gpu.name, gpu.link, awake=gpu.is_busy, eight_lanes=eight_lanes):
            yield replace(found, evidence=(*found.evidence, *_place(gpu)))


def _idle_desktop_card(gpu: Gpu) -> bool:
    return not gpu.is_busy and any(
        brand in (gpu.model or "") for brand in ("GeForce", "RTX", "Quadro", "TITAN")
    )


def unreachable(report: GpuReport) -> Iterator[Finding]:
    faulty = [LostGpu(name=gpu.name, message=gpu.fault) for gpu in report.gpus if gpu.fault]
    for lost in (*report.lost, *faulty):
        yield Finding(
            code=Code.GPU_LOST,
            severity=Severity.CRITICAL,
            subject=lost.name,
            summary="The driver cannot reach this GPU.",
            evidence=(lost.message,),
            next_step="Drain the node, look for an Xid in dmesg, and power-cycle it. "
            "If it recurs, reseat or replace the GPU.",
        )
    if report.driver_error:
        yield Finding(
            code=Code.GPU_DRIVER,
            severity=Severity.CRITICAL,
            subject="NVIDIA driver",
            summary="nvidia-smi cannot use the driver, so no GPU could be read.",
            evidence=(report.driver_error,),
            next_step="Reboot if the driver or kernel was upgraded; otherwise reinstall the driver.",
        )


def throttled(gpu: Gpu) -> Iterator[Finding]:
    """Low clocks when idle, and the normal power cap when busy, are how a healthy GPU behaves."""
    reasons = gpu.clock_reasons or ()
    evidence = [f"{reason}: Active" for reason in reasons]
    if gpu.sm_clock_mhz and gpu.max_sm_clock_mhz:
        evidence.append(f"SM clock: {gpu.sm_clock_mhz} of {gpu.max_sm_clock_mhz} MHz")
    if gpu.temperature_c is not None:
        evidence.append(f"Temperature: {gpu.temperature_c} C")
    limit, default = gpu.power_limit_w, gpu.default_power_limit_w
    capped = "sw_power_cap" in reasons and (gpu.is_busy or gpu.utilisation_percent is None)
    if active := [reason for reason in SLOWDOWNS if reason in reasons]:
        severity = SLOWDOWNS[active[0]][0]
        causes = [SLOWDOWNS[reason][1] for reason in active if reason != "hw_slowdown" or len(active) == 1]
        summary = f"Its clocks are held down by {' and '.join(causes)}."
        steps = ["the fans, airflow and heat sink"] if any("thermal" in r for r in active) else []
        steps += ["the power supplies and their cables"] if "hw_power_brake_slowdown" in active else []
        step = f"Check {', '.join(steps) or 'the cooling, the power supplies'} and the BMC's event log."
    elif capped and limit and default and limit < LOWERED_LIMIT_SHARE * default:
        severity = Severity.WARNING
        summary = f"It is held at a power limit of {limit:g} W, below its default of {default:g} W."
        step = f"Unless the cap is meant, restore it: nvidia-smi -i {gpu.index} -pl {default:g}."
    else:
        return
    yield _finding(gpu, Code.GPU_THROTTLED, severity, summary, step, evidence)


def memory_errors(gpu: Gpu) -> Iterator[Finding]:
    memory = gpu.memory
    rows, pages = memory.remapped_uncorrectable_rows or 0, memory.retired_pages or 0
    fresh, old, corrected = memory.uncorrected or 0, memory.lifetime_uncorrected or 0, memory.corrected or 0
    watch = "Run dcgmi diag -r 3 when the node is free; replace the GPU if the count grows."
    cases = (  # the worst first
        (memory.repair_failed, Severity.CRITICAL, "Faulty memory could not be remapped", _REPLACE),
        (memory.sram_threshold_exceeded, Severity.CRITICAL, "SRAM errors passed NVIDIA's limit", _REPLACE),
        (
            fresh,
            Severity.CRITICAL,
            f"{counted(fresh, 'uncorrectable error')} since the driver loaded",
            _RESET,
        ),
        (memory.repair_pending, Severity.WARNING, "Faulty memory stays in use until a reset", _RESET),
        (pages >= MANY_RETIRED_PAGES, Severity.WARNING, f"{pages} pages are retired", _REPLACE),
        (rows >= MANY_REMAPPED_ROWS, Severity.WARNING, f"{rows} rows are remapped as uncorrectable", watch),
        (corrected >= MANY_CORRECTED_ERRORS, Severity.WARNING, f"{corrected:,} corrected errors", watch),
        (old or rows, Severity.INFO, "It had uncorrectable errors before its last reset", watch),
    )
    if found := [case[1:] for case in cases if case[0]]:
        severity, summary, step = found[0]
        evidence = [f"{name}: {value}" for name, value in vars(memory).items() if value]
        yield _finding(gpu, Code.GPU_ECC, severity, f"{summary}.", step, evidence)


def needs_recovery(gpu: Gpu) -> Iterator[Finding]:
    if gpu.recovery_action:
        summary = f"The driver asks for recovery: {gpu.recovery_action}."
        evidence = [f"GPU Recovery Action: {gpu.recovery_action}"]
        yield _finding(gpu, Code.GPU_DRIVER, Severity.WARNING, summary, _RESET, evidence)


def compare_gpus(by_host: Mapping[str, GpuReport]) -> Iterator[Finding]:
    """A GPU that is off the bus at boot leaves no trace but a lower count than its peers'."""
    counts: dict[str | None, dict[str, int]] = {}
    for host, report in by_host.items():
        if report.gpus and not report.lost:
            counts.setdefault(report.gpus[0].model, {})[host] = report.attached or report.shown
    for alike in counts.values():
        usual = usual_high(alike.values())
        for host, count in alike.items():
            if count < usual:
                yield Finding(
                    code=Code.GPU_LOST,
                    severity=Severity.CRITICAL,
                    subject="GPUs",
                    summary=f"{counted(count, 'GPU')}, while hosts with the same model have {usual:g}.",
                    evidence=(f"Attached GPUs: {count}",),
                    next_step="Look for the missing GPU in lspci and dmesg, then power-cycle the node.",
                    host=host,
                )


def _place(gpu: Gpu) -> list[str]:
    return [f"Bus Id: {gpu.bus_id}"] if gpu.bus_id else []


def _finding(
    gpu: Gpu, code: Code, severity: Severity, summary: str, step: str, evidence: list[str]
) -> Finding:
    return Finding(
        code=code,
        severity=severity,
        subject=gpu.name,
        summary=summary,
        evidence=(*evidence, *_place(gpu)),
        next_step=step,
    )
