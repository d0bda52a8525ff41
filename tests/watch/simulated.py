"""Simulated recorder files of a data-parallel job, for cases that real jobs would take minutes to show."""

import json
import random
import time

import numpy as np

from analysis.watch.series import SAMPLE


class SimulatedJob:
    """`folders` has one for each rank. Its clock starts `ago_s` in the past."""

    def __init__(self, folders, attempt="20260101T000000Z-aaaaaa", ago_s=60, first_step=0, **header):
        self.step, self.clock_us = first_step, int((time.time() - ago_s) * 1e6)
        self.noise = random.Random(1)
        self.paths = [
            folder / f"rank{rank:05}" / f"rank{rank:05}.{attempt}.000000.jsonl"
            for rank, folder in enumerate(folders)
        ]
        for rank, path in enumerate(self.paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            own = {"attempt": attempt, "rank": rank, "world_size": len(folders), "host": f"node{rank + 1:02}"}
            self.write(rank, {"fabweb": 1, **own, **header})
            self.write(
                rank, {"channel": 0, "type": "all_reduce", "group": "0", "ranks": [[0, len(folders), 1]]}
            )

    def write(self, rank, line):
        with self.paths[rank].open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")

    def run(self, steps, loader_ms=None, transfer_ms=4, checkpoint_ms=0):
        for _ in range(steps):
            loaders = [1000 * (loader_ms or {}).get(rank, 1) for rank in range(len(self.paths))]
            ready = [loader + 95_000 + self.noise.randrange(2000) for loader in loaders]
            end = max(ready) + 1000 * transfer_ms
            for rank, (loader, start) in enumerate(zip(loaders, ready, strict=True)):
                line = {
                    "step": self.step,
                    "time_us": self.clock_us,
                    "step_us": end + 1000 * checkpoint_ms,
                    "dataloader_us": loader,
                    "compute_us": start - loader,
                    "communication_us": end - start,
                    "collectives": [0, self.step, 4_000_000, start, end - start, end - start],
                    "spans": [["checkpoint", end, 1000 * checkpoint_ms]] * bool(checkpoint_ms),
                }
                self.write(rank, line)
            self.step, self.clock_us = self.step + 1, self.clock_us + end + 1000 * checkpoint_ms
        return self

    def say(self, ranks, *, ahead=1, finished=False, phase="compute", idle_s=(20, 40), state="stalled"):
        """`ahead` is how many collectives these ranks have launched since their last step."""
        for rank in ranks:
            for idle in idle_s:
                line = {
                    "state": state,
                    "at_step": self.step,
                    "time_us": self.clock_us + idle * 10**6,
                    "idle_s": idle,
                }
                self.write(
                    rank,
                    line | {"phase": phase, "entered": [[0, self.step - 1 + ahead, 4_000_000, finished]]},
                )
        return self


def series_of(*attempts_ms):
    """One list of step times for each attempt. The steps count on from one attempt to the next."""
    series = np.zeros(sum(map(len, attempts_ms)), SAMPLE)
    series["attempt"] = np.repeat(np.arange(len(attempts_ms)) + 1, list(map(len, attempts_ms)))
    series["step"], series["step_ms"] = np.arange(len(series)), np.concatenate(attempts_ms)
    series["at"] = 1.7e9 + np.cumsum(series["step_ms"], dtype=float) / 1000
    return series
