"""Starts commands on a login host, and carries all their streams over one connection.

sshd allows ten sessions on a connection and ten logins at once, and a benchmark needs one srun a node.
"""

import contextlib
import os
import queue
import selectors
import struct
import subprocess
import threading
from typing import Any, Dict, List, Optional

from workers.node.runtime import Link

HEADER = struct.Struct("!IB")  # the command's number, and its stream
STDOUT, STDERR = 1, 2
EXIT_NOT_FOUND = 127
EXIT_GRACE_S = 3.0
# Inside a job, its variables would turn every srun into a step of that job. These are the site's own.
_KEPT = ("SLURM_CONF", "SLURM_JWT", "SLURM_ACCOUNT", "SLURM_QOS", "SLURM_CLUSTERS")


def main(args: None, link: Link) -> None:
    for name in list(os.environ):
        if name.startswith(("SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_")) and not name.startswith(_KEPT):
            del os.environ[name]
    os.environ["SLURM_TIME_FORMAT"] = "%s"  # free of the login host's time zone
    inputs: Dict[int, "queue.Queue[Optional[bytes]]"] = {}
    while True:
        order = link.receive()
        number = order["number"]
        if "start" in order:
            inputs[number] = queue.Queue()
            threading.Thread(target=_run, args=(link, number, order["start"], inputs[number])).start()
        elif "input" in order:
            inputs[number].put(order["input"].encode("latin-1"))
        else:
            inputs.pop(number).put(None)


def _run(link: Link, number: int, command: List[str], inputs: "queue.Queue[Optional[bytes]]") -> None:
    pipe = subprocess.PIPE
    try:
        # Outside the watchdog's group, since a killed srun leaves its nodes allocated. When the relay
        # dies, the end of srun's input stops the program on the node, and srun then gives the node back.
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    except (OSError, ValueError) as error:
        link.send_bytes(HEADER.pack(number, STDERR) + f"{command[0]}: {error}".encode())
        link.send({"number": number, "status": EXIT_NOT_FOUND})
        return
    threading.Thread(target=_feed, args=(process, inputs)).start()
    _forward(link, number, process)
    link.send({"number": number, "status": process.wait()})


def _feed(process: Any, inputs: "queue.Queue[Optional[bytes]]") -> None:
    with contextlib.suppress(OSError), process.stdin:
        for data in iter(inputs.get, None):
            process.stdin.write(data)
            process.stdin.flush()
    try:
        process.wait(EXIT_GRACE_S)
    except subprocess.TimeoutExpired:
        process.terminate()


def _forward(link: Link, number: int, process: Any) -> None:
    with selectors.DefaultSelector() as selector, process.stdout, process.stderr:
        selector.register(process.stdout, selectors.EVENT_READ, STDOUT)
        selector.register(process.stderr, selectors.EVENT_READ, STDERR)
        while selector.get_map():
            for key, _ in selector.select():
                data = os.read(key.fd, 1 << 16)
                if data:
                    link.send_bytes(HEADER.pack(number, key.data) + data)
                else:
                    selector.unregister(key.fileobj)
