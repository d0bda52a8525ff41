"""What has to be true before any process starts: a migrated database, and the team's own keys."""

import fcntl
import os

import django
from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import call_command
from django.db import OperationalError, connection
from django.utils.crypto import salted_hmac

from analysis.errors import InputError
from fabweb.home import home_folder

_MIGRATION_LOCK = 0xFAB


def prepare() -> None:
    # Set outright, since the user's shell may name the settings of another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "fabweb.settings"
    os.environ["FABWEB_HOME"] = str(home_folder())  # children start in another folder
    os.umask(0o077)
    try:
        django.setup()
    except ValueError as error:
        raise InputError(f"DATABASE_URL, FABWEB_STORAGE or another setting cannot be read: {error}") from None
    try:
        with open(home_folder() / "start.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if connection.vendor == "postgresql":
                connection.cursor().execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
            call_command("migrate", verbosity=0, interactive=False)
            check_installation()
    except OperationalError as error:
        raise InputError(f"The database cannot be used: {error}") from None
    finally:
        connection.close()


def check_installation() -> None:
    from fabweb.shell.models import Installation

    digests = {
        "secret_key_digest": _digest(settings.SECRET_KEY),
        "encryption_key_digest": _digest(settings.ENCRYPTION_KEY),
    }
    installation = Installation.objects.first()
    if installation is None:
        marker = default_storage.save("installation", ContentFile(b"Shows that this is fabweb's storage.\n"))
        installation = Installation.objects.create(storage_marker=marker, **digests)
    for field, digest in digests.items():
        if getattr(installation, field) != digest:
            name = field.removesuffix("_digest")
            raise InputError(
                f"This machine's {name.replace('_', ' ')} is not the one that the database was set up with. "
                f"Set FABWEB_{name.upper()} to the text of keys/{name} in the first machine's FABWEB_HOME."
            )
    if not default_storage.exists(installation.storage_marker):
        raise InputError(
            f"This machine's storage lacks the file {installation.storage_marker!r}, so it is not the one "
            "that the database was set up with. Share FABWEB_HOME/artifacts between the machines, or set "
            "FABWEB_STORAGE alike on all of them."
        )


def _digest(key: str | bytes) -> str:
    return salted_hmac("installation", "", key, algorithm="sha256").hexdigest()
