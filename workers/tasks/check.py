"""The work of a health check, and the probes that other runs make on their own nodes."""

from collections.abc import Sequence

from analysis.errors import InputError
from analysis.health.judge import Health
from analysis.health.raw import NodeProbe
from analysis.traces.report import Report
from fabweb.health import store
from fabweb.health.join import with_node_health
from fabweb.health.models import ProbeSettings
from fabweb.runs.models import NodeState, State
from workers.health import check_nodes
from workers.remote.hosts import Host
from workers.tasks.context import Outcome, RunContext


def check_cluster(context: RunContext) -> Outcome:
    """A dead node is a result, so a check in which no node answers has still not failed."""
    if not context.hosts:
        raise InputError("There are no nodes to check.")
    health = probe_and_store(context, show_progress=True)
    state = State.SUCCEEDED if all(node.reachable for node in health.nodes.values()) else State.PARTIAL
    return Outcome(
        health.summary, result={"bad_hosts": health.bad_hosts}, state=state, findings=health.findings
    )


def join_with_nodes(context: RunContext, report: Report, probe: bool = True) -> Report:
    """Probe the nodes that the traces came from, and say in the report what was wrong on the late ones."""
    failed = set(context.failed_hosts)
    if probe and (hosts := [host for host in context.hosts if host not in failed]):
        probe_and_store(context, hosts)
    return with_node_health(report, context.run.cluster) if context.run.cluster else report


def probe_and_store(
    context: RunContext, hosts: Sequence[Host] | None = None, show_progress: bool = False
) -> Health:
    """What it returns names nodes by their labels, and leaves out silenced findings."""
    cluster, hosts = context.run.cluster, list(context.hosts if hosts is None else hosts)
    if cluster is None:
        raise InputError("The run's cluster has been deleted.")
    nodes = [context.nodes[host] for host in hosts]
    by_label = {context.nodes[host].label: host for host in hosts}
    raw: dict[str, bytes] = {}

    def keep(probe: NodeProbe) -> None:
        raw[probe.host] = probe.pack()
        if show_progress and probe.failure:
            state = NodeState.SKIPPED if probe.failure.kind == "kept-out" else NodeState.FAILED
            context.progress(by_label[probe.host], state, probe.failure.message, probe.failure.problem)
        elif show_progress:
            context.progress(by_label[probe.host], NodeState.DONE, "Probed.")

    context.stage("Probing the nodes")
    baselines = store.baselines(nodes, context.run)
    options, ratings = ProbeSettings.of(cluster).options, store.ratings_of(cluster, cluster.active_nodes())
    past, peers = store.past_facts(baselines), store.peers_of(cluster, nodes)
    names = {host: label for label, host in by_label.items()}
    health = context.on_nodes(
        lambda fleet: check_nodes(
            fleet, hosts, options=options, ratings=ratings, past=past, peers=peers, names=names, on_node=keep
        )
    )
    heard = store.without_silenced(health, cluster)
    probes = [store.unsaved_probe(context.run, node, raw[node.label], health, heard) for node in nodes]
    with context.writing():
        store.save_probes(context.run, probes, health, baselines)
    return heard
