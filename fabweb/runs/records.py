"""A run's measurements are kept as one JSON file, and judged each time that they are shown."""

from typing import TypeVar

import msgspec

from analysis.errors import InputError
from fabweb.runs.models import Artifact, Run

Record = TypeVar("Record")


def load_record(run: Run, role: str, kind: type[Record]) -> Record:
    return read_record(run.artifacts.filter(role=role).first(), kind, of=run)


def read_record(artifact: Artifact | None, kind: type[Record], of: object) -> Record:
    """Raises InputError if there is none, or its file is lost."""
    if artifact is None:
        raise InputError(f"{of} has no measurements.")
    try:
        with artifact.file.storage.open(artifact.file.name or "", "rb") as file:
            return msgspec.json.decode(file.read(), type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"The measurements of {of} could not be read from storage.") from error
