"""The real settings, on a data folder of their own, so that tests never touch a developer's."""

import atexit
import os
import shutil
import tempfile

os.environ["FABWEB_HOME"] = tempfile.mkdtemp(prefix="fabweb-tests-")
atexit.register(shutil.rmtree, os.environ["FABWEB_HOME"], ignore_errors=True)
for name in ("DATABASE_URL", "REDIS_URL", "FABWEB_STORAGE", "FABWEB_URL"):
    os.environ.pop(name, None)

from fabweb.settings import *  # noqa: E402, F403
from fabweb.settings import DATABASES  # noqa: E402

# A file, since a run's lease is kept by a second connection.
DATABASES["default"]["TEST"] = {"NAME": os.path.join(os.environ["FABWEB_HOME"], "test.sqlite3")}
DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
