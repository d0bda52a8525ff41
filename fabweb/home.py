"""FABWEB_HOME: the one folder that holds an installation's state."""

import os
import secrets
import tempfile
from pathlib import Path

import platformdirs

from analysis.errors import InputError


def home_folder(*parts: str) -> Path:
    """The data folder, or one inside it, made if need be and closed to other users."""
    folder = (
        Path(os.environ.get("FABWEB_HOME") or platformdirs.user_data_dir("fabweb")).expanduser().absolute()
    )
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in parts:
            folder /= part
            folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}. Set FABWEB_HOME elsewhere.") from None
    return folder


def secret(name: str) -> str:
    """FABWEB_<NAME> if it is set, else one made on first use and kept in the data folder."""
    if given := os.environ.get(f"FABWEB_{name.upper()}", "").strip():
        return given
    path = home_folder("keys") / name
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.fsync(draft.fileno())
            try:
                os.link(draft.name, path)
            except FileExistsError:
                return secret(name)  # another process started at the same moment, and won
    return path.read_text().strip()
