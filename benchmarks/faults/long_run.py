"""A benchmark that takes a worker's only long process for far longer than the broker's visibility timeout."""

import time
from pathlib import Path

from tests.lab.api import Api
from tests.lab.cluster import Lab
from tests.lab.processes import wait_until
from tests.lab.server import Server
from tests.lab.services import Redis


def outlast_the_broker(folder: Path, soak_minutes: float) -> tuple[list[str], list[str]]:
    """A second one waits behind it, with its message unacknowledged in Redis."""
    with Lab(folder / "lab", 2) as lab, Redis() as redis:
        environment = {"REDIS_URL": redis.url, "FABWEB_VISIBILITY_TIMEOUT_S": "1"}
        with Server(folder / "server", environment, arguments=["--runs-at-once=1"]) as server:
            api = Api(server)
            cluster = api.register(lab)
            long = api.start("accept", cluster=cluster, options={"soak_minutes": soak_minutes})
            wait_until(lambda: api.get(f"/runs/{long}")["state"] == "running", "the benchmark")
            waiting = api.start("transport", cluster=cluster)
            checks, pages, began = [], [], time.monotonic()
            while api.get(f"/runs/{long}")["state"] == "running":
                check = api.await_run(api.start("check", cluster=cluster))
                checks += [check] if api.get(f"/runs/{long}")["state"] == "running" else []
                pages += [api.session.get(server.url + path) for path in ("/", f"/runs/{long}/")]
                time.sleep(3)
            seconds = time.monotonic() - began
            runs = [api.await_run(number) for number in (long, waiting)]
    promises = {
        "checks end while it runs": bool(checks) and all(check["state"] == "succeeded" for check in checks),
        "pages answer while it runs": all(page.ok for page in pages),
        "each benchmark runs once": [(run["state"], run["attempts"]) for run in runs]
        == [("succeeded", 1)] * 2,
    }
    slowest_ms = max(page.elapsed.total_seconds() for page in pages) * 1000
    notes = [
        f"in its {seconds:.0f} s, {len(checks)} checks ended, and the slowest page took {slowest_ms:.0f} ms"
    ]
    return notes, [f"not so: {promise}" for promise, is_kept in promises.items() if not is_kept]
