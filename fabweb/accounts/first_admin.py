"""The link that makes the first admin. It works only while there is no user at all."""

import datetime

from django.core import signing
from django.urls import reverse

from fabweb.accounts.models import User

LINK_LIFETIME = datetime.timedelta(hours=24)


def _signer() -> signing.TimestampSigner:
    return signing.TimestampSigner(salt="first-admin", sep=".")


def setup_path() -> str | None:
    return None if User.objects.exists() else reverse("accounts:setup", args=[_signer().sign("admin")])


def is_usable(token: str) -> bool:
    try:
        _signer().unsign(token, max_age=LINK_LIFETIME)
    except signing.BadSignature:
        return False
    return not User.objects.exists()
