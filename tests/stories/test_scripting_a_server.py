"""The terminal commands, the API's own page and CSV export, against one running server."""

import csv
import io
import json
import subprocess

import pytest

from tests.lab.server import FABWEB
from tests.shared_data import shared_path

pytestmark = pytest.mark.slow
FORMULA = '=1+1;@SUM(A1) "é"'


def test_a_pipeline_sets_up_gates_and_exports(dashboard, lab, tmp_path):
    dashboard.open("/accounts/tokens/")
    dashboard.fill({"Name": "ci"})
    dashboard.page.get_by_label("Role").select_option("admin")
    dashboard.press("Make token")
    token, server = dashboard.page.locator(".copyable pre").inner_text(), dashboard.server

    def fabweb(*arguments, token=token):
        environment = server.environment | {"FABWEB_URL": server.url, "FABWEB_TOKEN": token}
        return subprocess.run([FABWEB, *map(str, arguments)], env=environment, capture_output=True, text=True)

    site = tmp_path / "site.yaml"
    document = {
        "clusters": [
            {"name": "lab", "hosts": lab.hosts_text, "key_source": "pasted", "private_key": lab.key.private}
        ],
        "jobs": [{"name": FORMULA}, *({"name": f"job {number}"} for number in range(60))],
        "schedules": [{"name": "nightly", "kind": "check", "cluster": "lab", "cron": "0 2 * * *"}],
    }
    site.write_text(json.dumps(document), encoding="utf-16")
    assert "schedule nightly: created" in fabweb("apply", site).stdout

    gate = ["start", "connection", "--cluster", "lab", "--fail-on", "warning"]
    assert fabweb(*gate).returncode == 0
    lab.nodes[1].stop()
    assert fabweb(*gate).returncode == 1

    run = fabweb("push", shared_path("recorded/slow-loader-rank-2"), "--job", "job 1").stdout.strip()
    ended = fabweb("wait", run, "--json", "--fail-on", "warning")
    assert (ended.returncode, json.loads(ended.stdout)["findings"][0]["code"]) == (1, "straggler-data")
    for refused, cause in [
        (fabweb(*gate, token="guess"), "token"),
        (fabweb("start", "check"), "needs a cluster"),
    ]:
        assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
        assert cause in refused.stderr

    dashboard.open("/jobs/")
    with dashboard.page.expect_download() as download:
        dashboard.press("Export CSV")
    rows = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
    assert len(rows) == 61
    assert rows[-1]["Job"] == "'=1+1;'@SUM(A1) \"é\""

    requested = []
    dashboard.page.on("request", lambda request: requested.append(request.url))
    dashboard.open("/api/v1/docs")
    dashboard.page.get_by_text("Start Run", exact=True).wait_for()
    assert all(url.startswith(server.url) for url in requested)
