"""The Celery tasks: carry out one run, and look after the abandoned ones."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError
from django.utils.module_loading import import_string

from analysis.errors import InputError
from analysis.findings import Finding, worst_severity
from analysis.text import storable
from fabweb.health.models import NodeHealth
from fabweb.home import is_disk_full
from fabweb.runs import lifecycle
from fabweb.runs.models import Run, RunFinding, State
from fabweb.runs.periodic import do_chores
from fabweb.runs.registry import KINDS
from fabweb.shell.pulse import WORKER, record_pulse
from workers.celery import EXECUTE_RUN, SWEEP, app
from workers.remote.errors import NodeError
from workers.tasks.batch import holding_nodes
from workers.tasks.context import LeaseLostError, Outcome, RunContext
from workers.tasks.scratch import scratch_folder

logger = logging.getLogger(__name__)


@app.task(name=EXECUTE_RUN)
def execute_run(run_id: int) -> None:
    run = lifecycle.claim(run_id)
    if run is None:
        return  # a repeated message, or a run cancelled while it waited
    try:
        _attempt(run)
    except LeaseLostError:
        return
    except DatabaseError as error:
        logger.warning("Run %s lost the database, and starts again when its lease ends: %s", run.pk, error)


@app.task(name=SWEEP)
def sweep() -> None:
    try:
        record_pulse(WORKER)
        lifecycle.sweep()
    except DatabaseError as error:
        logger.warning("The sweep could not reach the database: %s", error)
    else:
        do_chores()


def _attempt(run: Run) -> None:
    context = None
    try:
        with scratch_folder(run.lease) as scratch:
            context = RunContext(run, scratch)
            with context.holding_lease(), holding_nodes(context):
                outcome = import_string(KINDS[run.kind].work)(context)
        _conclude(context, outcome)
    except LeaseLostError:
        raise
    except lifecycle.Postponed as wait:
        lifecycle.postpone(run, wait)
    except Exception as error:  # its scratch folder is gone by now, which leaves room to record a full disk
        if isinstance(error, OperationalError | InterfaceError) and not is_disk_full(error):
            raise
        if context and isinstance(error, NodeError) and error.host in context.nodes:
            context.node_failed(error)
        if context:
            context.save_progress()
        lifecycle.finish(run, State.FAILED, storable(_explain(run, error)))


def _conclude(context: RunContext, outcome: Outcome) -> None:
    context.save_progress()
    with context.writing():
        if outcome.store:
            outcome.store()
        _store_findings(context, outcome.findings)
        lifecycle.finish(
            context.run,
            outcome.state or context.state_by_nodes(),
            storable(outcome.summary),
            severity=outcome.severity or worst_severity(outcome.findings) or "",
            result=_storable_json(outcome.result),
            is_inconclusive=outcome.is_inconclusive,
            figures=_storable_json(outcome.figures),
        )


def _store_findings(context: RunContext, findings: Sequence[Finding]) -> None:
    # A trace names a node by its own host name, which need not be the one that it was registered under.
    reported = NodeHealth.objects.filter(node__in=context.run.nodes.values("node")).values_list(
        "hostname", "node"
    )
    owners = Counter(hostname for hostname, _ in reported)
    node_ids = {hostname: node_id for hostname, node_id in reported if hostname and owners[hostname] == 1}
    node_ids |= {name: node.pk for node in context.nodes.values() for name in (node.name, node.label)}
    RunFinding.objects.bulk_create(
        RunFinding(
            run=context.run,
            node_id=node_ids.get(finding.host or ""),
            host=storable(finding.host or ""),
            code=finding.code,
            severity=finding.severity,
            subject=storable(finding.subject),
            summary=storable(finding.summary),
            evidence=[storable(line) for line in finding.evidence],
            next_step=storable(finding.next_step),
        )
        for finding in findings
    )


def _explain(run: Run, error: Exception) -> str:
    if is_disk_full(error):
        return "fabweb's disk is full. Free some space there, then run this again. Earlier runs are unharmed."
    if isinstance(error, InputError | NodeError):
        return str(error)
    logger.error("Run %s failed", run.pk, exc_info=error)
    if isinstance(error, OSError) and error.strerror:
        return f"The worker could not go on: {error.strerror}."
    return f"fabweb itself failed ({type(error).__name__}). The worker's log has the details."


def _storable_json(result: Any) -> Any:
    """NaN becomes null, since unknown is what it means and PostgreSQL refuses it."""
    text = json.dumps(dict(result), ensure_ascii=False).replace("\\\\", "\\u005c").replace("\\u0000", "")
    return json.loads(storable(text), parse_constant=lambda _: None)
