"""What the NVIDIA driver's Xid codes mean, after NVIDIA's Xid catalog."""

from dataclasses import dataclass

from ..findings import Severity
from .codes import Code

RESET = "Drain the node and reset the GPU. If it recurs, run dcgmi diag -r 3 and have the GPU replaced."
POWER_CYCLE = "Drain the node and power-cycle it. If it recurs, reseat or replace the GPU."
DEBUG = "Look for a bug in the job, with compute-sanitizer. The GPU is not suspect."
WATCH = "Restart the job. If it recurs on this GPU, run dcgmi diag -r 3."


@dataclass(frozen=True)
class Xid:
    meaning: str
    severity: Severity = Severity.CRITICAL
    next_step: str = RESET
    state: Code | None = None  # a lasting state of the GPU that this Xid proves


UNLISTED = Xid("see NVIDIA's Xid catalog", Severity.WARNING, WATCH)
CAUSED_BY_APPLICATIONS = (13, 31, 43, 45)
CATALOG = {
    8: Xid("the GPU stopped processing", Severity.WARNING, WATCH),
    13: Xid("graphics engine exception", Severity.INFO, DEBUG),
    31: Xid("memory page fault", Severity.INFO, DEBUG),
    32: Xid("corrupted push buffer stream", Severity.WARNING, WATCH),
    43: Xid("a program's fault stopped its work", Severity.INFO, DEBUG),
    45: Xid("clean-up after a killed program or an earlier error", Severity.INFO, DEBUG),
    48: Xid("double-bit ECC error", state=Code.GPU_ECC),
    54: Xid("auxiliary power is not connected", next_step="Check the GPU's power cables."),
    61: Xid("internal microcontroller breakpoint", Severity.WARNING),
    62: Xid("internal microcontroller halt"),
    63: Xid(
        "a memory row or page was marked for remapping", Severity.WARNING, "Reset the GPU when it is free."
    ),
    64: Xid("remapping a memory row or page failed", state=Code.GPU_ECC),
    68: Xid("video decoder exception", Severity.WARNING, WATCH),
    69: Xid("graphics engine class error", Severity.WARNING, WATCH),
    74: Xid("NVLink error"),
    79: Xid("the GPU has fallen off the bus", next_step=POWER_CYCLE, state=Code.GPU_LOST),
    92: Xid("high rate of single-bit ECC errors", Severity.WARNING, WATCH),
    94: Xid("contained memory error", Severity.WARNING, "Restart the job; reset the GPU when it is free."),
    95: Xid("uncontained memory error", state=Code.GPU_ECC),
    109: Xid("context switch timeout", Severity.WARNING),
    110: Xid("security fault", next_step=POWER_CYCLE),
    119: Xid("the GPU's firmware (GSP) stopped answering"),
    120: Xid("error in the GPU's firmware (GSP)"),
    121: Xid("corrected error on the link to the CPU", Severity.INFO, "Nothing, unless it keeps recurring."),
    137: Xid("NVLink privilege error", Severity.WARNING, WATCH),
    140: Xid("unrecovered ECC error", state=Code.GPU_ECC),
    143: Xid("the GPU failed to initialise", next_step=POWER_CYCLE),
    **dict.fromkeys(range(144, 151), Xid("NVLink error", Severity.WARNING)),
    154: Xid("the driver asks for a recovery action", Severity.WARNING),
}
