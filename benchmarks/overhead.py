"""What the recorder adds to a step. It is switched on and off within one real job, so that drift cancels."""

import argparse
import tempfile
from dataclasses import replace

import numpy as np

from tests.lab.training import Job, run_jobs
from tests.lab.training.job import ALTERNATE_STEPS

# Two ranks, so that each has a core. Compute is paced to make a step of about 50 ms.
JOBS = {
    "ddp": Job(world=2, compute_ms=42),  # 2 collectives a step
    "fsdp": Job(world=2, compute_ms=15, parallel="fsdp"),  # 12
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--job", choices=JOBS, default="ddp")
    parser.add_argument("--rounds", type=int, default=80, help="each is a block of steps off, and one on")
    args = parser.parse_args()
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")

    with tempfile.TemporaryDirectory() as folder:
        one_round = 2 * ALTERNATE_STEPS
        job = replace(JOBS[args.job], out=folder, capture="alternate", warmup=one_round)
        [outcome] = run_jobs(replace(job, steps=args.rounds * one_round))

    # The first step of a block pays, once, for putting the hooks in or taking them out.
    blocks = np.reshape(outcome.steps_ms, (args.rounds, 2, ALTERNATE_STEPS))[:, :, 1:]
    print(f"{args.job}, {blocks[:, 0].size} steps each way; the target is under 1% of a 50 ms step")
    for average in (np.median, np.mean):
        off, on = average(blocks, axis=2).T
        resampled = np.random.default_rng(0).choice(on - off, (2000, args.rounds))
        low, high = np.percentile(average(resampled, axis=1), (2.5, 97.5))
        print(
            f"{average.__name__:>6}: {average(off):.2f} ms bare, and the recorder adds "
            f"{average(on - off):.2f} ms = {average(on - off) / average(off):.2%} "
            f"(95% interval {low:.2f} to {high:.2f} ms)"
        )


if __name__ == "__main__":
    main()
