"""The far end of one measured SSH session. It travels alone, so it imports nothing of ours.

It says who it is, echoes lines, and then swallows or pours bytes until the session ends.
"""

import json
import os
import signal
import socket
import sys
import time
from typing import Callable

GREETING = b"fabweb-far-end "
SWALLOW, POUR = b"swallow\n", b"pour\n"
BLOCK_BYTES = 1 << 20
MARK_EVERY_S = 0.02
LIFETIME_S = 180  # a cut path closes no session


def machine() -> str:
    """Tells this host from another that answers to the same name elsewhere."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{socket.gethostname()} {file.read().strip()}"
    except OSError:
        return socket.gethostname()


def count_arrivals(descriptor: int, mark: Callable[[float, int], object]) -> None:
    """Bytes are counted where they arrive, since a sender's buffers swallow megabytes that never left."""
    total, marked_at = 0, 0.0
    block = bytearray(BLOCK_BYTES)  # a fresh one for each read would cost more than the cipher
    for size in iter(lambda: os.readv(descriptor, [block]), 0):
        total += size
        now = time.monotonic()
        if now - marked_at >= MARK_EVERY_S:
            marked_at = now
            mark(now, total)


def pour(descriptor: int) -> None:
    block = os.urandom(BLOCK_BYTES)  # zeros would flatter a path that compresses
    while True:
        os.write(descriptor, block)


def serve() -> None:
    signal.alarm(LIFETIME_S)
    os.write(1, b"\n" + GREETING + json.dumps(machine()).encode() + b"\n")
    for line in sys.stdin.buffer:
        if line == SWALLOW:
            count_arrivals(0, lambda now, total: os.write(1, b"%f %d\n" % (now, total)))
        elif line == POUR:
            pour(1)
        else:
            os.write(1, line)
