import time

from tests.lab.api import ACTIVE
from tests.lab.processes import wait_until


def await_tour(api):
    """Gives the demo's runs, oldest first, once the watch has explained its slowdown too."""

    def ended():
        time.sleep(1)
        runs = api.items("/runs")[::-1]
        is_explained = any(run["kind"] == "slowdown" or run["state"] == "failed" for run in runs)
        return is_explained and not any(run["state"] in ACTIVE for run in runs) and runs

    return wait_until(ended, "the demo", timeout_s=800)
