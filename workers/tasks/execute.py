"""The Celery tasks: carry out one run, and look after the abandoned ones."""

import contextlib
import json
import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from django.utils.module_loading import import_string

from analysis.errors import InputError
from analysis.findings import Finding, worst_severity
from fabweb.health.models import NodeHealth
from fabweb.home import home_folder
from fabweb.runs import lifecycle
from fabweb.runs.models import Run, RunFinding, State
from fabweb.runs.periodic import do_chores
from fabweb.runs.registry import KINDS
from fabweb.shell.pulse import WORKER, record_pulse
from workers.celery import EXECUTE_RUN, SWEEP, app
from workers.remote.errors import NodeError
from workers.tasks.batch import holding_nodes
from workers.tasks.context import LeaseLostError, Outcome, RunContext, storable

logger = logging.getLogger(__name__)


@app.task(name=EXECUTE_RUN)
def execute_run(run_id: int) -> None:
    run = lifecycle.claim(run_id)
    if run is None:
        return  # a repeated message, or a run cancelled while it waited
    with contextlib.suppress(LeaseLostError), _scratch_folder(run) as scratch:
        context = RunContext(run, scratch)
        try:
            with context.holding_lease(), holding_nodes(context):
                outcome = import_string(KINDS[run.kind].work)(context)
            _conclude(context, outcome)
        except LeaseLostError:
            raise
        except lifecycle.Postponed as wait:
            lifecycle.postpone(run, wait)
        except Exception as error:
            if isinstance(error, NodeError) and error.host in context.nodes:
                context.node_failed(error)
            _conclude(context, Outcome(_explain(run, error), state=State.FAILED))


@app.task(name=SWEEP)
def sweep() -> None:
    record_pulse(WORKER)
    # Listed first, so that the folder of a run claimed meanwhile is never taken for a dead worker's.
    folders = list(home_folder("scratch").iterdir())
    lifecycle.sweep()
    do_chores()
    leases = {str(lease) for lease in Run.objects.filter(state=State.RUNNING).values_list("lease", flat=True)}
    for folder in folders:
        if folder.name not in leases:
            shutil.rmtree(folder, ignore_errors=True)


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


@contextlib.contextmanager
def _scratch_folder(run: Run) -> Iterator[Path]:
    folder = home_folder("scratch", str(run.lease))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
