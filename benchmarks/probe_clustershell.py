"""ClusterShell's side of benchmarks.probe, in a process that loads nothing of fabweb."""

import sys
from pathlib import Path
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self


class Converse(EventHandler):
    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        """A probe that has started asks whom to ping. Nodes that share one address have nobody."""
        if msg.endswith(b"fabweb-ready"):
            next(client for client in worker._clients if client.key == node)._write("stdin", b"[]\n")


def main(ssh_config: str, order: str, nodes: str, command: str, fanout: str) -> None:
    task = task_self()
    task.set_info("fanout", int(fanout))
    task.set_info("ssh_options", f"-F {ssh_config}")
    task.shell(command, nodes=nodes, handler=Converse()).write(Path(order).read_bytes())
    task.resume()
    print(sum(len(names) for output, names in task.iter_buffers() if b'"busy processes"' in bytes(output)))


if __name__ == "__main__":
    main(*sys.argv[1:])
