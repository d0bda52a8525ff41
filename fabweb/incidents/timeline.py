"""An incident's entries with all that is needed to show them, on its page or in an export."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import QuerySet

from fabweb.incidents.evidence import Verification, verify
from fabweb.incidents.markdown import to_html
from fabweb.incidents.models import Entry, EntryKind, Incident


@dataclass(frozen=True)
class Event:
    entry: Entry
    verification: Verification | None

    @property
    def html(self) -> str:
        return to_html(self.entry.text) if self.entry.kind == EntryKind.COMMENT else ""

    @property
    def lines(self) -> list[str]:
        return self.entry.text.splitlines()


def entries_of(incident: Incident) -> QuerySet[Entry]:
    heavy = (f"{run}__{field}" for run in ("run", "before") for field in ("params", "result"))
    return incident.entries.select_related("author", "run", "before").defer(*heavy)


def events(entries: Iterable[Entry]) -> list[Event]:
    return [
        Event(
            entry,
            verify(entry.before, entry.run)
            if entry.before and entry.run and not entry.run.is_active
            else None,
        )
        for entry in entries
    ]
