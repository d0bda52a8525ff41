"""An SSH agent that holds no key: it passes each request for a signature to the worker."""

import base64
import contextlib
import os
import socket
import struct
import tempfile
import threading
import time
from typing import Iterator, List

from workers.node.runtime import Link

LIST_KEYS, KEYS, SIGN, SIGNATURE, REFUSED = b"\x0b", b"\x0c", b"\x0d", b"\x0e", b"\x05"
MAX_REQUEST_BYTES = 1 << 16


class Agent:
    def __init__(self, link: Link, public_keys: List[str]) -> None:
        self.waited_s = 0.0  # for the worker, which a user's own login would not
        self._link = link
        self._keys = [base64.b64decode(key) for key in public_keys]
        self._turn = threading.Lock()

    @contextlib.contextmanager
    def listening(self) -> Iterator[str]:
        """A private folder that holds the socket `agent`, for as long as the logins take."""
        with tempfile.TemporaryDirectory(prefix="fabweb-") as folder, socket.socket(socket.AF_UNIX) as server:
            server.bind(os.path.join(folder, "agent"))
            server.listen(32)
            threading.Thread(target=self._accept, args=(server,), daemon=True).start()
            yield folder

    def _accept(self, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(server.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError, struct.error), client, client.makefile("rb") as requests:
            while True:
                (size,) = struct.unpack("!I", requests.read(4))
                client.sendall(_string(self._answer(requests.read(min(size, MAX_REQUEST_BYTES)))))

    def _answer(self, request: bytes) -> bytes:
        if request[:1] == LIST_KEYS:
            listed = b"".join(_string(key) + _string(b"fabweb") for key in self._keys)
            return KEYS + struct.pack("!I", len(self._keys)) + listed
        if request[:1] != SIGN:
            return REFUSED
        with self._turn:
            began = time.monotonic()
            self._link.send(base64.b64encode(request[1:]).decode())
            signature = self._link.receive()
            self.waited_s += time.monotonic() - began
        return SIGNATURE + _string(base64.b64decode(signature)) if signature else REFUSED


def _string(data: bytes) -> bytes:
    return struct.pack("!I", len(data)) + data
