"""A small disk of the lab's own, which can really fill up. Needs root."""

import contextlib
import errno
import os
import subprocess

from tests.lab.requirements import lacking


@contextlib.contextmanager
def small_disk(folder, size_mb):
    folder.mkdir(parents=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={size_mb}m,mode=700", "fabweb-lab", folder]
    if os.geteuid() != 0 or subprocess.call(command):
        lacking("a disk that can fill up needs root, to mount one")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(path, leave_bytes=0):
    with open(path, "ab", buffering=0) as ballast:
        try:
            while True:
                ballast.write(bytes(1 << 16))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        ballast.truncate(ballast.tell() - leave_bytes)
