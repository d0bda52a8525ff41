"""ClusterShell's side of benchmarks.probe, in a process that loads nothing of fabweb."""

import sys
from pathlib import Path

from ClusterShell.Task import task_self


def main(ssh_config: str, order: str, nodes: str, command: str, fanout: str) -> None:
    task = task_self()
    task.set_info("fanout", int(fanout))
    task.set_info("ssh_options", f"-F {ssh_config}")
    task.shell(command, nodes=nodes).write(Path(order).read_bytes())
    task.resume()
    print(sum(len(names) for output, names in task.iter_buffers() if b'"busy processes"' in bytes(output)))


if __name__ == "__main__":
    main(*sys.argv[1:])
