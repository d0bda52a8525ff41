"""Random secrets that are shown once, and stored only as digests."""

import hashlib
import secrets


def new_token(prefix: str = "") -> str:
    return prefix + secrets.token_urlsafe(32)


def digest(token: str) -> str:
    """A fast hash is enough, since a token is too long to guess."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
