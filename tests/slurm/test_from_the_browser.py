import pytest

from tests.lab.processes import wait_until
from tests.lab.slurm import OTHER_USER


@pytest.mark.slow
def test_register_then_queue_cancel_and_benchmark(slurm, dashboard):
    dashboard.open("/clusters/new/")
    dashboard.page.get_by_label("Slurm, from a login host").check()
    dashboard.page.get_by_label("A key that I paste").check()
    dashboard.fill({"Name": "site", "Login host": slurm.login.host, "Private key": slurm.key.private})
    dashboard.press("Save")
    cluster_url = dashboard.page.url
    dashboard.press("Test connection")
    assert dashboard.await_run() == "succeeded"

    training = slurm.occupy("node02", user=OTHER_USER)
    slurm.run("scontrol update NodeName=node[03-04] State=DRAIN Reason='bad cable'")

    def queue_a_benchmark():
        dashboard.page.goto(cluster_url)
        dashboard.press("Test next nodes")
        dashboard.page.get_by_text("Waiting in Slurm's queue").wait_for()

    queue_a_benchmark()
    dashboard.press("Cancel")
    wait_until(lambda: slurm.run("squeue -h -o %i") == training, "the job to be cancelled")

    queue_a_benchmark()
    slurm.run(f"scancel {training}")
    assert dashboard.await_run() == "succeeded"
    dashboard.page.goto(cluster_url)
    assert "2 nodes never tested" in dashboard.text() and "bad cable" in dashboard.text()
