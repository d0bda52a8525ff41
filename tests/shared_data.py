"""Real inputs, which lie beside the checkout and are no part of it."""

import os
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared_path(relative=""):
    """Call inside a test or fixture: it skips where the data is absent, and fails under CI."""
    path = DATA / relative
    if not path.exists():
        reason = f"../shared/data/{relative} is not beside this checkout"
        (pytest.fail if os.environ.get("FABWEB_TEST_NO_SKIP") else pytest.skip)(reason)
    return path
