"""A simulated job's files on a real SSH node, read by a real server."""

import pytest
from playwright.sync_api import expect

from tests.lab.cluster import Lab
from tests.watch.simulated import SimulatedJob


@pytest.mark.slow
def test_the_jobs_page_shows_new_steps_and_a_slowdown_without_a_reload(tmp_path, dashboard):
    with Lab(tmp_path / "lab", 1) as lab:
        running = SimulatedJob([lab.nodes[0].home / "traces"] * 4, ago_s=0).run(60)
        dashboard.register_cluster(lab)
        dashboard.open("/jobs/new/")
        dashboard.fill({"Name": "llm", "Trace path": "~/traces", "Patience (seconds)": 3})
        page = dashboard.page
        page.get_by_label("Cluster", exact=True).select_option(label="lab")
        page.get_by_label("Watch it while it runs").check()
        dashboard.press("Save")
        dashboard.press("Read now")
        page.evaluate("window.isSamePage = true")
        expect(page.locator("#watch-step")).to_have_text("59", timeout=120_000)

        running.run(1, checkpoint_ms=2000).run(60, loader_ms={2: 50})
        expect(page.locator("#watch .verdict")).to_contain_text("Dataloader time on rank 2", timeout=120_000)
        expect(page.locator("#watch .chart[data-drawn] .point").first).to_be_visible(timeout=60_000)
        assert page.evaluate("window.isSamePage")
