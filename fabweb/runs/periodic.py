"""Short chores that a worker does every few seconds. An app declares its own in its `kinds.py`."""

import logging

from django.utils.module_loading import import_string

logger = logging.getLogger(__name__)
_CHORES: list[str] = []


def every_tick(chore: str) -> None:
    """`chore` is the dotted path of a function that only reads and writes rows, and submits runs.

    Two workers may call it at the same moment.
    """
    _CHORES.append(chore)


def do_chores() -> None:
    for chore in _CHORES:
        try:
            import_string(chore)()
        except Exception:
            logger.exception("%s failed", chore)
