"""What the lab needs of the machine. A test that lacks it skips and says what to install; CI fails."""

import os
import shutil
from glob import glob

import pytest

DEBIAN_PACKAGES = {
    "chromium": "chromium",
    "git": "git",
    "initdb": "postgresql",
    "ip": "iproute2",
    "nft": "nftables",
    "ping": "iputils-ping",
    "redis-server": "redis-server",
    "ssh": "openssh-client",
    "sshd": "openssh-server",
}


def find_program(name):
    folders = [*sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


def lacking(reason):
    (pytest.fail if os.environ.get("FABWEB_TEST_NO_SKIP") else pytest.skip)(reason)


def program(name):
    return find_program(name) or lacking(f"{name} is missing: install {DEBIAN_PACKAGES.get(name, name)}")


def missing_packages():
    return sorted({package for name, package in DEBIAN_PACKAGES.items() if not find_program(name)})
