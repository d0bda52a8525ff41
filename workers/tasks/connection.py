"""The work of "Test connection"."""

from analysis.findings import Severity
from fabweb.runs.models import NodeState
from workers.remote.errors import NodeError
from workers.remote.fleet import Fleet
from workers.remote.hosts import Host
from workers.tasks.context import Outcome, RunContext

DEADLINE_S = 30


def greet_nodes(context: RunContext) -> Outcome:
    async def greet(fleet: Fleet, host: Host) -> None:
        context.progress(host, NodeState.RUNNING, "Connecting")
        try:
            answer = await fleet.call(host, "workers.node.hello", deadline_s=DEADLINE_S)
        except NodeError as error:
            context.node_failed(error)
        else:
            torch = "with torch" if answer["has_torch"] else "without torch, which benchmarks need"
            context.progress(
                host, NodeState.DONE, f"{answer['hostname']}: Python {answer['python']}, {torch}."
            )

    context.on_nodes(lambda fleet: fleet.each(context.hosts, lambda host: greet(fleet, host)))
    total, failed = len(context.hosts), len(context.failed_hosts)
    if failed:
        return Outcome(f"{failed} of {total} nodes cannot be used.", Severity.CRITICAL)
    return Outcome(f"All {total} nodes answer." if total > 1 else "The node answers.")
