"""The flags by which a command on a login host reaches nodes through Slurm, and wraps its benchmarks."""

import argparse
import math
import os
import sys
from collections.abc import Callable

from analysis.errors import InputError
from analysis.hostlist import expand_hostlist
from analysis.slurm.jobs import Attempt
from fabweb.cli.output import printable
from workers.remote.hosts import parse_hosts
from workers.remote.launch import LaunchProfile, Wrapper, parse_mounts, parse_slurm_options
from workers.slurm.placement import Booking

DEFAULT_WAIT_MINUTES = 60
_WRAPPERS = [wrapper.value for wrapper in Wrapper if wrapper != Wrapper.NONE]


def add_slurm_arguments(parser: argparse.ArgumentParser, positive: Callable[[str], int]) -> None:
    slurm = parser.add_argument_group("reaching the nodes through Slurm")
    slurm.add_argument("--slurm", action="store_true", help="use srun; --hosts then names Slurm's nodes")
    slurm.add_argument("--login", metavar="HOST", help="the login host, if it is not this machine")
    slurm.add_argument("--account", default="", help="to charge fabweb's jobs to")
    slurm.add_argument("--partition", default="", help="default: each node's lowest in rank")
    slurm.add_argument(
        "--slurm-option", metavar="OPTION", action="append", default=[], help="as in --slurm-option=--qos=low"
    )
    slurm.add_argument(
        "--time-limit", metavar="MINUTES", type=positive, default=Booking.minutes, help="of a benchmark's job"
    )
    slurm.add_argument(
        "--queue-limit",
        metavar="MINUTES",
        type=positive,
        default=DEFAULT_WAIT_MINUTES,
        help="how long a benchmark's job may wait to start",
    )
    wrapping = parser.add_argument_group("where torch lives")
    wrapping.add_argument(
        "--wrapper",
        metavar="KIND:WHAT",
        help=f"such as apptainer:train.sif; the kinds: {', '.join(_WRAPPERS)}",
    )
    wrapping.add_argument("--mount", metavar="FROM:TO", action="append", default=[], help="in the container")


def profile_from_arguments(args: argparse.Namespace) -> LaunchProfile:
    kind, _, target = (args.wrapper or Wrapper.NONE).partition(":")
    if args.wrapper and kind not in _WRAPPERS:
        raise InputError(f"--wrapper must start with one of {', '.join(_WRAPPERS)}, and then a colon.")
    if not args.slurm and (
        args.login or args.account or args.partition or args.slurm_option or kind == "pyxis"
    ):
        raise InputError("--login, --account, --partition, --slurm-option and Pyxis need --slurm.")
    return LaunchProfile(
        wrapper=Wrapper(kind),
        target=target.strip(),
        mounts=parse_mounts(",".join(args.mount)),
        account=args.account,
        partition=args.partition,
        slurm_options=parse_slurm_options(" ".join(args.slurm_option)),
    )


def booking_from_arguments(args: argparse.Namespace) -> Booking:
    hosts = parse_hosts(args.hosts)
    if odd := next((host for host in hosts if host.user or host.port), None):
        raise InputError(f"With --slurm, --hosts names Slurm's nodes, so {odd} can have no user or port.")
    names = [host.name for host in hosts]
    # Typed inside a job that has these nodes, a benchmark would otherwise queue behind that job for ever.
    is_inside = not args.login and set(names) <= set(
        expand_hostlist(os.environ.get("SLURM_JOB_NODELIST", ""))
    )
    reasons = {""}

    def tell(attempt: Attempt) -> None:
        if attempt.reason not in reasons:
            reasons.add(attempt.reason)
            print(printable(f"Waiting for Slurm job {attempt.job_id} ({attempt.reason})."), file=sys.stderr)

    return Booking(
        nodes=names,
        job_id=os.environ.get("SLURM_JOB_ID") if is_inside else None,
        minutes=args.time_limit + math.ceil(getattr(args, "soak", 0) / 60),
        patience_minutes=args.queue_limit,
        idle_only=False,
        on_wait=tell,
    )
