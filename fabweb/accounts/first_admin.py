"""The link that makes the first admin. It works only while there is no admin."""

import datetime

from django.core import signing
from django.urls import reverse

from fabweb.accounts.models import Role, User

LINK_LIFETIME = datetime.timedelta(hours=24)


def _signer() -> signing.TimestampSigner:
    return signing.TimestampSigner(salt="first-admin", sep=".")


def _has_admin() -> bool:
    return User.objects.filter(role=Role.ADMIN).exists()


def setup_path() -> str | None:
    return None if _has_admin() else reverse("accounts:setup", args=[_signer().sign("admin")])


def is_usable(token: str) -> bool:
    try:
        _signer().unsign(token, max_age=LINK_LIFETIME)
    except signing.BadSignature:
        return False
    return not _has_admin()
