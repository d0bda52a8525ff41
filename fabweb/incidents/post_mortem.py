"""An incident as one Markdown document."""

import datetime
from collections.abc import Iterator

from django.utils import timezone
from django.utils.timesince import timesince

from analysis.hostlist import compress_hostlist
from fabweb.incidents.evidence import Verification
from fabweb.incidents.markdown import escape
from fabweb.incidents.models import EntryKind, Incident
from fabweb.incidents.timeline import Event, entries_of, events

_LEAD_INS = {EntryKind.FINDINGS: "Found: ", EntryKind.RECOVERY: "No longer reported: "}


def post_mortem(incident: Incident) -> str:
    facts = {
        "Severity": incident.severity,
        "Status": incident.status,
        "Owner": incident.owner or "nobody",
        "Opened": _moment(incident.opened_at),
        "Nodes": compress_hostlist(node.name for node in incident.nodes.all()) or "none named",
        "Jobs": ", ".join(job.name for job in incident.jobs.all()) or "none named",
    }
    if incident.resolved_at:
        lasted = timesince(incident.opened_at, incident.resolved_at)
        facts["Resolved"] = f"{_moment(incident.resolved_at)}, after {lasted}"
    blocks = [
        f"# Post-mortem: {escape(incident.title)}",
        "\n".join(f"- **{name}:** {escape(value)}" for name, value in facts.items()),
        *(["## Summary", incident.description] if incident.description else []),
        "## Timeline",
        *(block for event in events(entries_of(incident)) for block in _blocks(event)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _blocks(event: Event) -> Iterator[str]:
    entry = event.entry
    yield f"### {_moment(entry.at)}, {escape(entry.author or 'fabweb')}"
    if entry.kind == EntryKind.COMMENT:
        yield "\n".join(f"> {line}" for line in event.lines)
    else:
        lead_in = _LEAD_INS.get(EntryKind(entry.kind), "")
        yield "\n".join(f"- {lead_in}{escape(line)}" for line in event.lines)
    if entry.run:
        yield f"**{escape(entry.run)}** ({entry.run.state}): {escape(entry.run.summary)}"
    if event.verification:
        yield from _before_and_after(event.verification)


def _before_and_after(verification: Verification) -> Iterator[str]:
    yield f"**{verification.headline}.**"
    rows = [
        *((figure.label, _number(figure.before), _number(figure.after)) for figure in verification.figures),
        *((finding, "found", "gone") for finding in verification.gone),
        *((finding, "found", "found") for finding in verification.remaining),
        *((finding, "found", "not tested") for finding in verification.untested),
        *((finding, "not found", "found") for finding in verification.new),
    ]
    if rows:
        lines = (f"| {escape(what)} | {before} | {after} |" for what, before, after in rows)
        yield "\n".join(["| | Before | After |", "|---|---|---|", *lines])


def _number(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.4g}"


def _moment(moment: datetime.datetime) -> str:
    return timezone.localtime(moment).strftime("%Y-%m-%d %H:%M %Z")
