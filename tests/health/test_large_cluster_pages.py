from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.health.simulated import simulate_cluster
from tests.lab import hardware
from tests.lab.cluster import Lab


def test_pages_hold_a_thousand_nodes_with_the_queries_of_a_hundred(tmp_path, check, admin, db):
    probes = []
    with Lab(tmp_path, 1) as lab:
        hardware.fit_infiniband(lab.nodes[0])
        check(lab, on_node=probes.append)

    def visit(cluster):
        url, node = cluster.get_absolute_url(), cluster.nodes.all()[40]
        paths = ["/", url, f"{url}topology/", f"{url}findings/", node.get_absolute_url()]
        paths += [cluster.runs.get().get_absolute_url(), node.probes.get().get_absolute_url()]
        pages, counts = [], []
        for path in paths:
            with CaptureQueriesContext(connection) as queries:
                pages.append(admin.get(path))
            counts.append(len(queries))
        assert {page.status_code for page in pages} == {200}
        return pages, counts

    _, small_counts = visit(simulate_cluster(probes[0], 100, "small"))
    large = simulate_cluster(probes[0], 1000, "large")
    (home, page, topology, *_), large_counts = visit(large)

    assert large_counts == small_counts
    assert max(large_counts) < 50  # fewer than the rows of one list
    assert home.text.index('data-cluster="large"') < home.text.index('data-cluster="small"')
    assert "966 of 1,000 nodes are fit to train on: 10 critical, 24 with a warning." in page.text
    assert "--exclude=gpu[0041,0082,0097," in page.text
    assert "966 nodes, wired alike" in topology.text
    for query, count in {
        "status=critical": 10,
        "code=link-rate-low&q=gpu[0001-0100]": 2,
        "q=099": 11,
    }.items():
        assert admin.get(f"{large.get_absolute_url()}?{query}").text.count("data-node=") == count
    assert "bad range" in admin.get(f"{large.get_absolute_url()}?q=gpu[x]").text
