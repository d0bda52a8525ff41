"""From a cluster's row to a Fleet that reaches it, and back to the host keys that it pinned."""

import contextlib
from collections.abc import Iterator

from fabweb.clusters.models import Cluster, HostKey
from fabweb.demo.nodes import DemoNodes
from fabweb.home import home_folder
from workers.remote.builtin_ssh import BuiltinSsh
from workers.remote.fleet import Fleet
from workers.remote.host_keys import HostKeys, known_hosts_text
from workers.remote.hosts import parse_host


@contextlib.contextmanager
def fleet_for(cluster: Cluster) -> Iterator[Fleet]:
    """Enter this outside the event loop, and the Fleet inside it."""
    if cluster.is_demo:
        yield Fleet(DemoNodes(home_folder("demo")), python=DemoNodes.PYTHON)
        return
    host_keys = HostKeys(known_hosts_text(dict(cluster.host_keys.values_list("name", "key"))))
    jump = parse_host(cluster.jump_host) if cluster.jump_host else None
    try:
        transport = BuiltinSsh(private_key=cluster.private_key(), host_keys=host_keys, jump=jump)
        yield Fleet(transport, python=cluster.python_command)
    finally:
        pins = [HostKey(cluster=cluster, name=name, key=key) for name, key in host_keys.learned.items()]
        HostKey.objects.bulk_create(pins, ignore_conflicts=True)
        for name, key in host_keys.changed.items():
            cluster.host_keys.filter(name=name).update(offered_key=key)
