"""A large simulated cluster: one real probe's output, stored under many names."""

import time
from dataclasses import replace

from django.db import transaction

from analysis.health.judge import judge
from analysis.health.raw import Failure, NodeProbe
from analysis.health.read import read_facts
from fabweb.clusters.models import Cluster
from fabweb.health import store
from fabweb.runs.models import Run
from workers.remote.hosts import parse_hosts


@transaction.atomic
def simulate_cluster(probe, size, name="simulated"):
    """Every 97th node is dead, and every 41st has a slow port."""
    cluster = Cluster.objects.create(name=name)
    cluster.set_nodes(parse_hosts(f"gpu[0001-{size:04}]"))
    nodes = list(cluster.active_nodes())
    healthy, facts = replace(read_facts(probe), probed_at=time.time()), []
    slow = (replace(healthy.ports[0], rate_gbit=200), *healthy.ports[1:])
    for number, node in enumerate(nodes, start=1):
        if number % 97 == 0:
            failure = Failure(kind="dead", message=f"{node.name} timed out. Check that it is up.")
            facts.append(read_facts(NodeProbe(host=node.label, probed_at=time.time(), failure=failure)))
        else:
            facts.append(replace(healthy, host=node.label, ports=healthy.ports if number % 41 else slow))
    health, raw = judge(facts), probe.pack()
    run = Run.objects.create(kind="check", cluster=cluster, state="partial", summary=health.summary)
    store.save_probes(
        run, [store.unsaved_probe(run, node, raw, health, health) for node in nodes], health, {}
    )
    return cluster
