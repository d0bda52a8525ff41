"""Mixed runs through the API while one thing after another breaks, and then an audit of what was recorded."""

import contextlib
import datetime
import itertools
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any

import psutil

from benchmarks.faults.installation import Installation
from tests.analysis.render.step_tables import write_table
from tests.lab.api import ACTIVE, Api
from tests.lab.cluster import Lab
from tests.lab.processes import wait_until

MIX = {"check": 6, "connection": 3, "collect": 6, "upload": 3, "transport": 1, "bench": 1}  # in every twenty
RUNS_BETWEEN_FAULTS = 5
HIT_WITHIN_S = 8.0
SETTLE_S = 900
GRACE_S = 5.0  # between a run's end and that of its last process


def run_storm(folder: Path, *, is_team: bool, runs: int, seed: int) -> tuple[list[str], list[str]]:
    """Gives what happened, and the promises that were broken."""
    random = Random(seed)
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(Lab(folder / "lab", 4))
        installation = Installation(stack, folder, is_team, random)
        faults = installation.faults | {
            "cut SSH": lambda: sum(node.cut_connections() for node in lab.nodes) > 0
        }
        api = Api(installation.servers[0])
        starters = _starters(api, lab, folder)
        lives = stack.enter_context(_watching_processes(lab))
        kinds = _shuffled_rounds([kind for kind, share in MIX.items() for _ in range(share)], random)
        names = _shuffled_rounds(list(faults), random)
        # However few the runs, every fault comes at least once.
        every = max(1, min(RUNS_BETWEEN_FAULTS, runs // len(faults)))
        accepted, dealt, began = [], Counter[str](), time.monotonic()
        for number in range(1, runs + 1):
            accepted.append(starters[next(kinds)]())
            time.sleep(random.uniform(0.3, 1.5))
            if number % every == 0:
                name = next(names)
                dealt[name] += _hit(faults[name], lambda: accepted.append(starters["check"]()))
        with contextlib.suppress(AssertionError):  # the audit names those that are left
            wait_until(lambda: time.sleep(1) or not _active(api), "the runs", SETTLE_S)  # type: ignore[func-returns-value]
        seconds = time.monotonic() - began
        time.sleep(GRACE_S + 1)
        recorded = api.items("/runs")
        violations = [*_audit(api, accepted, recorded), *_survivors(lives, recorded)]
        if (doctor := installation.servers[0].fabweb("doctor")).returncode:
            violations.append(f"doctor: {doctor.stdout}")
    failures = Counter(run["summary"][:60] for run in recorded if run["state"] == "failed")
    return [
        f"{len(accepted)} runs in {seconds:.0f} s: {_tally(Counter(run['state'] for run in recorded))}",
        f"{sum(run['attempts'] > 1 for run in recorded)} started again; {len(lives)} node processes seen",
        f"faults: {_tally(dealt)}",
        f"failures: {_tally(failures) or 'none'}",
    ], violations + [f"{name} never hit anything" for name in faults if not dealt[name]]


def _starters(api: Any, lab: Any, folder: Path) -> dict[str, Callable[[], int]]:
    """The traces are simulated tables of steps, large enough to be cut in transit."""
    table = write_table(folder / "steps.csv", ranks=16, steps=1500, extra=[("dataloader", 60, 2)])
    shutil.copy(table, lab.nodes[0].home)
    cluster = api.register(lab)
    job = api.post("/jobs", name="job", cluster=cluster, trace_pattern="~/steps.csv")["id"]
    pair = ",".join(map(str, lab.hosts[2:]))
    return {
        "check": lambda: api.start("check", cluster=cluster),
        "connection": lambda: api.start("connection", cluster=cluster),
        "collect": lambda: api.start("collect", job=job),
        "upload": lambda: api.upload(table.read_bytes(), table.name),
        "transport": lambda: api.start("transport", cluster=cluster, nodes=",".join(map(str, lab.hosts[:2]))),
        "bench": lambda: api.start("bench", cluster=cluster, nodes=pair, options={"collectives": []}),
    }


def _shuffled_rounds(items: list[str], random: Random) -> Iterator[str]:
    return itertools.chain.from_iterable(random.sample(items, len(items)) for _ in itertools.count())


def _hit(fault: Callable[[], bool], give_work: Callable[[], None]) -> bool:
    """A fault that finds nothing under way is given something, twice."""
    if fault():
        return True
    for _ in range(2):
        give_work()
        with contextlib.suppress(AssertionError):
            return bool(wait_until(fault, "something to hit", HIT_WITHIN_S))
    return False


def _active(api: Any) -> int:
    return sum(api.get(f"/runs?state={state}&limit=1")["count"] for state in ACTIVE)


def _audit(api: Any, accepted: list[int], recorded: list[Any]) -> Iterator[str]:
    numbers = [run["id"] for run in recorded]
    yield from (f"run {number} was lost" for number in set(accepted) - set(numbers))
    yield from (f"run {number} was never asked for" for number in set(numbers) - set(accepted))
    probed = Counter(
        (probe["run"], node["id"])
        for node in api.items(f"/clusters/{api.items('/clusters')[0]['id']}/nodes")
        for probe in api.items(f"/nodes/{node['id']}/probes")
    )
    yield from (f"run {run} stored a probe twice" for (run, _), count in probed.items() if run and count > 1)
    for run in recorded:
        name, path = f"run {run['id']} ({run['kind']})", f"/runs/{run['id']}"
        nodes, files = api.items(f"{path}/nodes"), api.items(f"{path}/files")
        if run["state"] in ACTIVE or any(node["state"] in ("waiting", "running") for node in nodes):
            yield f"{name} was left {run['state']}"
        elif not run["summary"] or "fabweb itself" in run["summary"]:
            yield f"{name} does not say what became of it: {run['summary']}"
        for rows in (nodes, [each["name"] for each in files], api.items(f"{path}/findings")):
            if len({str(row) for row in rows}) < len(rows):
                yield f"{name} was recorded twice"
        for file in files:
            if len(api.request("GET", f"{path}/files/{file['id']}").content) != file["size_bytes"]:
                yield f"{name} has a damaged file"
        has_report = run["kind"] in ("collect", "upload") and run["state"] in ("succeeded", "partial")
        if has_report and api.get(f"{path}/report")["verdict"]["ranks"] != [2]:
            yield f"{name} has the wrong verdict"
        is_probed = all(probed[run["id"], node["node"]] for node in nodes)
        if run["kind"] == "check" and run["state"] != "failed" and not is_probed:
            yield f"{name} lacks a probe"


@contextlib.contextmanager
def _watching_processes(lab: Any) -> Iterator[dict[int, tuple[float, float]]]:
    """When each process on a node was first and last seen."""
    lives: dict[int, tuple[float, float]] = {}
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            now = time.time()
            with contextlib.suppress(psutil.Error):
                for process in lab.processes():
                    lives[process.pid] = lives.get(process.pid, (now,))[0], now

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield lives
    finally:
        done.set()
        watcher.join()


def _survivors(lives: dict[int, tuple[float, float]], recorded: list[Any]) -> Iterator[str]:
    """A process does not say whose it is, so it is held to the last run that was under way at its start."""
    spans = [
        (_seconds(run["created_at"]), _seconds(run["finished_at"])) for run in recorded if run["finished_at"]
    ]
    for pid, (first, last) in dict(lives).items():
        if last > max((end for start, end in spans if start <= first), default=0) + GRACE_S:
            yield f"process {pid} outlived every run that could have started it"


def _seconds(moment: str) -> float:
    return datetime.datetime.fromisoformat(moment).timestamp()


def _tally(counts: Counter[str]) -> str:
    return "; ".join(f"{count} {name}" for name, count in counts.most_common())
