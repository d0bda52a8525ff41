"""A run's measurements are kept as one JSON file, and judged each time that they are shown."""

from typing import TYPE_CHECKING

import msgspec

from analysis.diagnosis.evidence import Evidence
from analysis.errors import InputError
from fabweb.runs.models import Run

if TYPE_CHECKING:
    from workers.tasks.context import RunContext

EVIDENCE = "evidence"  # the artifact's role


def save_evidence(context: "RunContext", evidence: Evidence) -> None:
    context.keep(EVIDENCE, "evidence.json", msgspec.json.encode(evidence))


def load_evidence(run: Run) -> Evidence:
    """Raises InputError if the run has none, or its file is lost."""
    artifact = run.artifacts.filter(role=EVIDENCE).first()
    if artifact is None:
        raise InputError(f"{run} has no measurements.")
    try:
        with artifact.file.open("rb") as file:
            return msgspec.json.decode(file.read(), type=Evidence)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"The measurements of {run} could not be read from storage: {error}") from None
