import re

import pytest

from tests.lab.jobs import train_on


@pytest.mark.slow
def test_a_job_on_a_limited_link_is_diagnosed_as_fabric(namespace_lab, dashboard):
    lab, page = namespace_lab, dashboard.page
    lab.network.limit_node(2, 40)
    train_on(lab.nodes, "--width", "256", "--compute-ms", "80", "--steps", "8")
    for node in lab.nodes:
        (node.home / "shard.tar").write_bytes(bytes(2 << 20))
    dashboard.register_cluster(lab)
    dashboard.register_job("~/traces/*", fields={"Dataset path": "~/shard.tar"})

    dashboard.press("Diagnose")

    assert dashboard.await_run() == "succeeded"
    assert page.locator("#diagnosis").get_attribute("data-conclusion") == "fabric"
    assert page.locator(".leaf.taken").inner_text().split() == [
        "Fabric:",
        "physical",
        f"{lab.hosts[2].name}:22",
    ]
    answers = page.locator(".question.taken").evaluate_all("all => all.map(each => each.dataset.answer)")
    assert answers == ["no", "yes", "no"]
    step_ms, repaired_ms = re.search(
        r"from (\S+) ms to (\S+) ms", page.locator("#diagnosis").inner_text()
    ).groups()
    assert 80 < float(repaired_ms) < 0.7 * float(step_ms)
    assert "5 of 5 links" in dashboard.text() and "large files at" in page.locator("#storage").inner_text()
    for title in ("The job, the benchmark and the line rate", "Time against ranks", "Roofline"):
        page.locator(f'.chart[aria-label="{title}"][data-drawn] svg').first.wait_for()
