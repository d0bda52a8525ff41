"""Whether a node is free: of other benchmarks, of GPU processes and of Slurm jobs."""

import contextlib
import errno
import glob
import os
import re
import socket
import subprocess
import threading
import time
from typing import List, Optional

TOOL_TIMEOUT_S = 20
HANDOVER_S = 2.0  # the processes of a benchmark that has just ended take a moment to die


def claim(benchmark_id: str) -> bool:
    """Hold the node for as long as this process lives; False if another benchmark holds it.

    The lock is an abstract socket: it binds every user, writes no file, and cannot go stale.
    """
    give_up_at = time.monotonic() + HANDOVER_S
    while True:
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(_lock_name())
            lock.listen(64)
        except OSError as error:
            lock.close()
            if error.errno != errno.EADDRINUSE:
                raise
            if _holder() == benchmark_id:  # one machine, listed under two names
                return True
            if time.monotonic() > give_up_at:
                return False
            time.sleep(0.2)
        else:
            threading.Thread(target=_answer, args=(lock, benchmark_id), daemon=True).start()
            return True


def _lock_name() -> str:
    """A machine that answers SSH on further ports stands for a further node on each."""
    connection = [] if "SLURM_JOB_ID" in os.environ else os.environ.get("SSH_CONNECTION", "").split()
    return "\0fabweb-bench-" + (connection[-1] if connection else "22")


def _answer(lock: socket.socket, benchmark_id: str) -> None:
    while True:
        with contextlib.suppress(OSError), lock.accept()[0] as asker:
            asker.sendall(benchmark_id.encode())


def _holder() -> Optional[str]:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as asker:
        asker.settimeout(TOOL_TIMEOUT_S)
        asker.connect(_lock_name())
        return asker.recv(100).decode(errors="replace")
    return None


def gpu_count() -> int:
    """By the driver's account, whatever torch can use."""
    listed = re.findall(r"^GPU \d+:", _output("nvidia-smi", "-L") or "", re.MULTILINE)
    return len(listed) or int(os.path.exists("/dev/kfd") and _output("rocm-smi") is not None)


def occupants(has_gpus: bool) -> List[str]:
    """What else is using the node, in words."""
    return _gpu_processes(has_gpus) + [f"Slurm job {job}" for job in _slurm_jobs()]


def _gpu_processes(has_gpus: bool) -> List[str]:
    if os.path.isdir("/sys/class/kfd/kfd/proc"):
        return [f"GPU process {pid}" for pid in os.listdir("/sys/class/kfd/kfd/proc")]
    table = _output("nvidia-smi", "--query-compute-apps=pid,process_name", "--format=csv,noheader")
    if table is None:
        return ["GPUs whose processes nvidia-smi could not list"] if has_gpus else []
    rows = sorted(set(re.findall(r"^\s*(\d+)\s*(?:,\s*([^,\n]*).*)?$", table, re.MULTILINE)))
    return [f"GPU process {pid} ({name.strip() or 'unnamed'})" for pid, name in rows]


def _slurm_jobs() -> List[str]:
    """All but the job that this program runs in."""
    name = os.environ.get("SLURMD_NODENAME") or socket.gethostname().split(".")[0]
    listed = _output("squeue", "--noheader", "--states=R,CF,CG", "--format=%A", f"--nodelist={name}")
    jobs = _jobs_with_steps() if listed is None else re.findall(r"^\s*(\d+)", listed, re.MULTILINE)
    return sorted(set(jobs) - {os.environ.get("SLURM_JOB_ID", "")})


def _jobs_with_steps() -> List[str]:
    """For where squeue is not on the PATH. Steps on another network belong to another node."""
    jobs = []
    our_network = os.stat("/proc/self/net/dev").st_ino
    for path in glob.glob("/proc/[0-9]*/cmdline"):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            step = re.match(r"slurmstepd: \[(\d+)\.", file.read(100))
            if step and os.stat(path.replace("cmdline", "net/dev")).st_ino == our_network:
                jobs.append(step.group(1))
    return jobs


def _output(*command: str) -> Optional[str]:
    try:
        printed = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=TOOL_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        return None
    return printed.decode(errors="replace")
