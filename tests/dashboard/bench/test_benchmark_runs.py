import pytest
from django.urls import reverse

from analysis.errors import InputError
from fabweb.bench.store import checklist_points, load_report, pinned_baseline
from fabweb.runs.models import Run
from fabweb.runs.starting import order_run
from tests.lab.cluster import Lab
from tests.lab.records import execute, register_lab

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.slow
def test_an_accepted_cluster_gets_a_baseline_that_the_next_run_is_judged_by(tmp_path, admin):
    with Lab(tmp_path, 2, namespaces=True) as lab:
        cluster = register_lab(lab)
        for node in (0, 1):
            lab.network.limit_node(node, 100)
        admin.post(reverse("bench:accept", args=[cluster.pk]), {"soak_minutes": 0.02, "expect_gb_s": 0.006})
        accepted = execute(Run.objects.get())
        assert (accepted.state, accepted.result["accepted"]) == ("succeeded", True), accepted.summary
        assert pinned_baseline(cluster).run == accepted
        assert [point.state for point in checklist_points(cluster)] == ["passed", "passed"]
        assert load_report(accepted.benchmark).soak
        page = admin.get(accepted.get_absolute_url()).text
        assert "Error counters do not grow" in page and "Bandwidth by message size" in page

        for node in (0, 1):
            lab.network.limit_node(node, 25)
        later = execute(order_run("bench", cluster=cluster, options={"collectives": []}).submit())
    assert [finding.code for finding in later.findings.all()] == ["all-slow"]
    assert "as in the pinned baseline" in admin.get(later.get_absolute_url()).text
    assert "slowest pair" in admin.get(cluster.get_absolute_url()).text
    assert checklist_points(cluster)[0].state == "failed"


def test_busy_nodes_are_skipped_and_nothing_is_accepted(lab, admin):
    cluster = register_lab(lab)
    for node in lab.nodes:
        node.add_tool("nvidia-smi", "echo '77, <b>train</b>'")
    run = execute(order_run("accept", cluster=cluster).submit())
    assert (run.state, run.result["accepted"], pinned_baseline(cluster)) == ("partial", False, None)
    assert {row.state for row in run.nodes.all()} == {"skipped"}
    page = admin.get(run.get_absolute_url()).text
    assert "&lt;b&gt;train" in page and "<b>train" not in page


@pytest.mark.parametrize(
    "options", [{"override_busy": "no"}, {"pairs": "some"}, {"speed": 1}, {"dtypes": []}, {"expect_gb_s": 0}]
)
def test_bad_options_are_refused_by_name(lab, options):
    with pytest.raises(InputError, match=next(iter(options))):
        order_run("bench", cluster=register_lab(lab), options=options)


def test_a_viewer_can_read_the_history_and_start_nothing(lab, client_as):
    cluster, viewer = register_lab(lab), client_as("viewer")
    assert "No benchmarks yet" in viewer.get(reverse("bench:history", args=[cluster.pk])).text
    for name in ("new", "accept", "import", "pin"):
        assert viewer.post(reverse(f"bench:{name}", args=[cluster.pk])).status_code == 403
