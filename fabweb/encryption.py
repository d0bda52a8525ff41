"""Secrets at rest in the database. A column that holds one has a name that starts with `encrypted_`."""

import base64
import hashlib
from collections.abc import Iterator

from cryptography.fernet import Fernet, InvalidToken
from django.apps import apps
from django.conf import settings
from django.db.models import Model

from analysis.errors import InputError


def encrypt(text: str, key: str | None = None) -> str:
    return _fernet(key or settings.ENCRYPTION_KEY).encrypt(text.encode()).decode()


def decrypt(token: str) -> str:
    try:
        return _fernet(settings.ENCRYPTION_KEY).decrypt(token).decode()
    except InvalidToken:
        raise InputError(
            "A stored secret cannot be decrypted: FABWEB_ENCRYPTION_KEY is not the key it was saved with."
        ) from None


def stored_secrets() -> Iterator[tuple[Model, str]]:
    """Each row that holds one, with the column's name."""
    for model in apps.get_models():
        for field in model._meta.concrete_fields:
            if field.name.startswith("encrypted_"):
                yield from ((row, field.name) for row in model._default_manager.exclude(**{field.name: ""}))


def _fernet(key: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(key.encode()).digest()))
