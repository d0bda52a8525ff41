"""Collecting a job's traces also says what was wrong on the late rank's node."""

import os

import pytest

from fabweb.jobs.models import Job
from fabweb.reports.store import load_report
from fabweb.runs.starting import order_run
from tests.lab.jobs import start_training
from tests.lab.processes import wait_until
from tests.lab.records import execute, register_lab
from tests.lab.requirements import lacking


@pytest.mark.slow
def test_a_real_cpu_hog_is_named_in_the_report_of_the_rank_that_it_slowed(
    namespace_lab, transactional_db, admin
):
    lab, cpus = namespace_lab, sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        lacking("pinning nodes apart needs two cores")
    nodes = lab.nodes[:2]
    for node, cpu in zip(nodes, cpus, strict=False):
        node.cpus = str(cpu)
        node.restart()
    cluster = register_lab(lab)
    job = Job.objects.create(name="job", cluster=cluster, trace_pattern="traces")
    model = ["--compute-ms", "0", "--width", "256", "--batch", "512"]  # real compute, which a hog can slow
    ranks = start_training(nodes, "--out", "traces", "--capture", "recorder", "--steps", "14", *model)
    wait_until(lambda: (nodes[1].home / "traces").exists(), "torch's start", 200)
    hogs = [nodes[1].popen(["sh", "-c", "while :; do :; done"]) for _ in range(6)]
    assert [rank.wait(200) for rank in ranks] == [0, 0]

    run = execute(order_run("collect", job=job).submit())

    report = load_report(run)
    assert report.verdict.ranks == (1,), report.verdict.summary
    assert report.verdict.next_step.startswith("Rank 1 ran on node02. A probe ")
    assert any(f"pid {hog.pid}" in report.verdict.next_step for hog in hogs)
    assert "cpu-hog" in admin.get(run.get_absolute_url()).text
