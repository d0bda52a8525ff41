"""Breaks a real installation while it works: `python -m benchmarks.faults`. The full disk needs root."""

import argparse
import contextlib
import io
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.faults.full_disk import fill_the_disk
from benchmarks.faults.long_run import outlast_the_broker
from benchmarks.faults.storm import run_storm


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="of each storm")
    parser.add_argument("--seed", type=int, default=0)
    trials: dict[str, Callable[[Path], tuple[list[str], list[str]]]] = {
        "team": lambda folder: run_storm(folder, is_team=True, runs=args.runs, seed=args.seed),
        "embedded": lambda folder: run_storm(folder, is_team=False, runs=args.runs, seed=args.seed),
        "full-disk": fill_the_disk,
        "long-run": lambda folder: outlast_the_broker(folder, soak_minutes=2),
    }
    parser.add_argument("--only", choices=trials, action="append")
    args = parser.parse_args()
    broken = 0
    for name in args.only or trials:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as logs:
            notes, violations = trials[name](Path(folder))
        print(f"{name}: {len(violations)} promises broken", *notes, *violations, sep="\n  ", flush=True)
        print(logs.getvalue() if violations else "", end="", file=sys.stderr)
        broken += len(violations)
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
