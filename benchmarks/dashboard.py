"""Every page, with 1,000 nodes and a year of simulated nights: `python -m benchmarks.dashboard`.

It times the pages of a real server, counts their queries against those of a small cluster, and then has 50
people browse while real SSH nodes are checked.
"""

import argparse
import asyncio
import contextlib
import io
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import requests

from analysis.health.raw import NodeProbe
from fabweb.cli.output import print_table
from fabweb.server.prepare import prepare
from tests.lab import hardware
from tests.lab.api import Api
from tests.lab.cluster import Lab
from tests.lab.crawl import crawl, is_page, sort_of
from tests.lab.server import PASSWORD, USERNAME, Server, run_fabweb
from tests.lab.services import Postgres, Redis
from tests.stored import BACKUPS
from workers.health import check_nodes

TARGET_MS = 300
READING_S = (2, 8)  # between a person's clicks
SLOWEST_SHOWN = 12


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboard", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--repeats", type=int, default=20, help="requests of each page")
    parser.add_argument("--people", type=int, default=50)
    parser.add_argument("--checked", type=int, default=150, help="real SSH nodes that are checked meanwhile")
    parser.add_argument("--team", action="store_true", help="on PostgreSQL and Redis")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ |= {"FABWEB_HOME": str(folder / "home"), "FABWEB_ALLOWED_HOSTS": "testserver"}
        if args.team:
            os.environ["DATABASE_URL"] = stack.enter_context(Postgres()).url
            os.environ["REDIS_URL"] = stack.enter_context(Redis()).url
        run_fabweb(
            {}, "restore", BACKUPS[-1]
        ).check_returncode()  # for the kinds of run that are not simulated
        prepare()
        paths, grown = _fill(folder, args.nodes, args.nights)
        print(f"Pages that make more queries than with 50 nodes and 8 nights: {', '.join(grown) or 'none'}")
        server = Server(folder / "server", {"FABWEB_HOME": str(folder / "home")})
        stack.callback(sys.stdout.flush)
        stack.push(lambda *exception: _quietly_stop(server))
        api = Api(server.__enter__())
        slow = _time_pages(api, paths, args.repeats)
        _time_exports(api)
        errors = _browse_during_a_check(api, paths, folder, args.people, args.checked) if args.people else 0
    return int(bool(grown or slow or errors))


def _quietly_stop(server: Any) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        server.__exit__()


def _fill(folder: Path, nodes: int, nights: int) -> tuple[list[str], list[str]]:
    """Gives the pages, and the sorts of page whose number of queries grew with the data."""
    from django.db import connection

    from benchmarks.simulated_year import simulate_nights
    from fabweb.accounts.models import Role, User

    admin = User.objects.get_or_create(username=USERNAME, defaults={"role": Role.ADMIN})[0]
    admin.set_password(PASSWORD)
    admin.save()
    probe = _real_probe(folder)
    simulate_nights(probe, 50, 8)
    _, few = _count_queries(admin)
    simulate_nights(probe, nodes, nights)
    if connection.vendor == "postgresql":
        connection.cursor().execute("ANALYZE")  # as autovacuum would have, long before a year was up
    paths, many = _count_queries(admin)
    return paths, [f"{sort} ({few[sort]} to {n})" for sort, n in many.items() if n > few.get(sort, n)]


def _real_probe(folder: Path) -> NodeProbe:
    probes: list[NodeProbe] = []

    async def check() -> None:
        async with lab.fleet() as fleet:
            await check_nodes(fleet, lab.hosts, on_node=probes.append)

    with Lab(folder / "one", 1) as lab:
        hardware.fit_infiniband(lab.nodes[0])
        asyncio.run(check())
    return probes[0]


def _count_queries(admin: Any) -> tuple[list[str], dict[str, int]]:
    from django.db import connection, reset_queries
    from django.db.models import Max
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    from fabweb.clusters.models import Cluster
    from fabweb.runs.models import Run

    client, counts = Client(), defaultdict[str, int](int)
    client.force_login(admin, "django.contrib.auth.backends.ModelBackend")

    def get(path: str) -> Any:
        reset_queries()
        with CaptureQueriesContext(connection) as queries:
            response = client.get(path)
        assert response.status_code in (200, 302), f"{path}: {response.status_code}"
        counts[sort_of(path)] = max(counts[sort_of(path)], len(queries))
        return response

    newest = Run.objects.order_by().values("kind").annotate(last=Max("pk")).values_list("last", flat=True)
    cluster = Cluster.objects.latest("pk")
    starts = [cluster.get_absolute_url(), *(f"/runs/{pk}/" for pk in sorted(newest, reverse=True)), "/"]
    found = crawl(get, starts)
    return [
        path for path, response in found.items() if response.status_code == 200 and is_page(response)
    ], counts


def _time_pages(api: Any, paths: Sequence[str], repeats: int) -> int:
    rows = []
    for path in paths:
        times_ms = []
        for _ in range(repeats):
            began = time.perf_counter()
            api.session.get(api.server.url + path).raise_for_status()
            times_ms.append((time.perf_counter() - began) * 1000)
        rows.append((np.percentile(times_ms, 95), np.median(times_ms), path))
    rows.sort(reverse=True)
    cells = ([path[:60], f"{median:.0f}", f"{p95:.0f}"] for p95, median, path in rows[:SLOWEST_SHOWN])
    print_table(["slowest pages", "median ms", "p95 ms"], cells)
    slow = sum(1 for p95, _, _ in rows if p95 >= TARGET_MS)
    print(
        f"{len(rows) - slow} of {len(rows)} pages answer within {TARGET_MS} ms at the 95th percentile.",
        flush=True,
    )
    return slow


def _time_exports(api: Any) -> None:
    """The preview of a share is its redacted export, which is made on the spot."""
    for kind in ("check", "bench", "collect"):
        run = api.get(f"/runs?kind={kind}&limit=1")["items"][0]
        response = api.session.get(f"{api.server.url}{run['path']}share/page/")
        response.raise_for_status()
        print(f"The redacted export of a {kind} takes {response.elapsed.total_seconds():.1f} s.")


@contextlib.contextmanager
def _lab_on_half_the_cores(folder: Path, nodes: int) -> Iterator[Any]:
    """Real nodes have processors of their own. On all of ours, their probes would starve the server."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[len(cores) // 2 :])
    with Lab(folder, nodes) as lab:
        os.sched_setaffinity(0, cores)
        yield lab


def _browse_during_a_check(api: Any, paths: Sequence[str], folder: Path, people: int, nodes: int) -> int:
    done, answers, times_ms = threading.Event(), Counter[object](), list[float]()

    def browse(person: int) -> None:
        chance = random.Random(person)
        while not done.wait(chance.uniform(*READING_S)):
            url, began = api.server.url + chance.choice(pages), time.perf_counter()
            try:
                answers[requests.get(url, cookies=api.session.cookies, timeout=30).status_code] += 1
            except requests.RequestException as error:
                answers[type(error).__name__] += 1
            times_ms.append((time.perf_counter() - began) * 1000)

    with _lab_on_half_the_cores(folder / "lab", nodes) as lab, ThreadPoolExecutor(people) as crowd:
        number, began = api.start("check", cluster=api.register(lab, "checked")), time.monotonic()
        pages = [*paths, *[f"/runs/{number}/"] * (len(paths) // 5)]
        crowd.map(browse, range(people))
        try:
            run = api.await_run(number, timeout_s=1800)
        finally:
            done.set()
    print(
        f"A check of {nodes:,} SSH nodes {run['state']} in {time.monotonic() - began:.0f} s. {run['summary']}"
    )
    faults = (each for each in api.items(f"/runs/{number}/findings") if each["severity"] != "info")
    if codes := Counter(each["code"] for each in faults):
        print(f"Its findings: {dict(codes)}")
    median_ms, p95_ms = np.percentile(times_ms, [50, 95])
    print(f"{people} people meanwhile got {dict(answers)}: median {median_ms:.0f} ms, p95 {p95_ms:.0f} ms.")
    return answers.total() - answers[200] + (run["state"] != "succeeded")


if __name__ == "__main__":
    sys.exit(main())
