"""Real inputs, which lie beside the checkout and are no part of it."""

from pathlib import Path

from tests.lab.requirements import lacking

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared_path(relative=""):
    """Call inside a test or fixture: it skips where the data is absent, and fails under CI."""
    path = DATA / relative
    if not path.exists():
        lacking(f"../shared/data/{relative} is not beside this checkout")
    return path
