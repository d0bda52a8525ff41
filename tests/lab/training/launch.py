"""Starts a job's ranks on this machine by forking, so that torch is imported only once."""

import ctypes
import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import tempfile

import torch._dynamo  # every optimizer imports it, which takes seconds
import torch.distributed.fsdp  # noqa: F401

CLONE_NEWNET = 0x40000000
PR_SET_PDEATHSIG = 1
libc = ctypes.CDLL(None, use_errno=True)


def launch(job, train):
    _run_all([(_supervise, job, train)])


def _supervise(job, train):
    if job.rate_mbit:
        _enter_slow_network(job.rate_mbit)
    with tempfile.TemporaryDirectory() as folder:
        _run_all([(_be_rank, job, train, rank, folder) for rank in range(job.world)])


def _enter_slow_network(rate_mbit):
    """Shapes the loopback of a new network namespace, which ends with its processes."""
    if libc.unshare(CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "--rate-mbit needs the right to make a network namespace")
    subprocess.run(["ip", "link", "set", "lo", "mtu", "9000", "up"], check=True)
    shape = f"tc qdisc add dev lo root tbf rate {rate_mbit:g}mbit burst 32kb latency 2s"
    subprocess.run(shape.split(), check=True)


def _be_rank(job, train, rank, folder):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(job.world), GLOO_SOCKET_IFNAME="lo")
    # With more ranks than cores, gloo spins on locks whose holders were preempted. This policy spares them.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    train(job, f"file://{folder}/store")


def _run_all(calls):
    """One failure ends them all: the others would wait for it until their timeout."""
    processes = [multiprocessing.get_context("fork").Process(target=_bound, args=call) for call in calls]
    for process in processes:
        process.start()
    running = {process.sentinel: process for process in processes}
    try:
        while running:
            for sentinel in multiprocessing.connection.wait(list(running)):
                process = running.pop(sentinel)
                process.join()
                if process.exitcode:
                    raise SystemExit(f"A training process ended with status {process.exitcode}.")
    finally:
        for process in running.values():
            process.kill()


def _bound(function, *arguments):
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    function(*arguments)
