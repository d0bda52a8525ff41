"""Recognises the dumps of PyTorch's Flight Recorder, as pickles or JSON. They hold no steps."""

from typing import BinaryIO

from ..model import RankTrace


def recognises(head: bytes) -> bool:
    if head[:1] != b"\x80" and b"{" not in head[:16]:
        return False
    head = head[:8192].replace(b"\0", b"")
    has_own_key = any(key in head for key in (b"pg_status", b"profiling_name", b"comm_lib_version"))
    return has_own_key and b"traceEvents" not in head and b"schemaVersion" not in head


def read(stream: BinaryIO, name: str) -> list[RankTrace]:
    from ...watch.flight_recorder import read_dump

    return [read_dump(stream, name)]
