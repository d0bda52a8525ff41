"""One network namespace per node, on a bridge that lives in a namespace too.

Nothing is added to the machine's own network. Whatever has to reach the nodes runs in the switch's
namespace: inside `with network.inside():`, which child processes and new threads inherit.
"""

import contextlib
import ctypes
import os
import subprocess
import uuid

from tests.lab.requirements import lacking, program

CLONE_NEWNET = 0x40000000
SUBNET = "10.213"
SWITCH_ADDRESS = f"{SUBNET}.0.1"
INTERFACE = "eth0"


class Network:
    def __init__(self):
        if os.geteuid() != 0:
            lacking("network namespaces need root")
        self._ip = program("ip")
        self._name = f"fabweb-{uuid.uuid4().hex[:8]}"
        self._namespaces = []
        self.size = 0
        self._add_namespace(self._name)
        self._batch(
            self._name,
            "link add switch type bridge",
            f"address add {SWITCH_ADDRESS}/16 dev switch",
            "link set switch address 02:00:00:00:00:01 up",
        )

    def add_node(self):
        index, self.size = self.size, self.size + 1
        namespace = self.namespace(index)
        self._add_namespace(namespace)
        self._batch(
            self._name,
            f"link add port{index} type veth peer name {INTERFACE} netns {namespace}",
            f"link set port{index} master switch up",
        )
        self._batch(
            namespace, f"address add {self.address(index)}/16 dev {INTERFACE}", f"link set {INTERFACE} up"
        )
        return index

    def address(self, index):
        return f"{SUBNET}.{1 + index // 250}.{1 + index % 250}"

    def namespace(self, index=None):
        """A node's namespace, or the switch's."""
        return self._name if index is None else f"{self._name}-{index}"

    def prefix(self, index=None):
        return [self._ip, "netns", "exec", self.namespace(index)]

    def run(self, index, command, check=True):
        subprocess.run([*self.prefix(index), *command.split()], check=check, stderr=None if check else -3)

    @contextlib.contextmanager
    def inside(self):
        """Move this thread into the switch's namespace. It has its own loopback."""
        libc = ctypes.CDLL(None, use_errno=True)
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self._name}") as switch:
            assert libc.setns(switch.fileno(), CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
            try:
                yield
            finally:
                assert libc.setns(home.fileno(), CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())

    def limit_node(self, index, rate_mbit):
        """Slow a node's link in both directions."""
        self.run(index, f"tc qdisc replace dev {INTERFACE} root {_bucket(rate_mbit)}")
        self.run(None, f"tc qdisc replace dev port{index} root {_bucket(rate_mbit)}")

    def limit_pair(self, first, second, rate_mbit):
        """Slow only what these two nodes send each other. A node can be in one such pair."""
        for source, target in ((first, second), (second, first)):
            device = f"dev {INTERFACE}"
            self.run(source, f"tc qdisc replace {device} root handle 1: htb")
            self.run(
                source,
                f"tc class add {device} parent 1: classid 1:1 htb rate {rate_mbit}mbit quantum 65536"
                f" burst {_burst_bytes(rate_mbit)} cburst {_burst_bytes(rate_mbit)}",
            )
            self.run(
                source, f"tc filter add {device} parent 1: u32 match ip dst {self.address(target)} flowid 1:1"
            )

    def set_mtu(self, index, mtu):
        self.run(index, f"ip link set {INTERFACE} mtu {mtu}")

    def drop(self, index, match):
        """Drop the packets arriving at a node that an nftables expression matches."""
        self.run(index, f"{program('nft')} add table ip lab")
        self.run(index, f"{program('nft')} add chain ip lab in {{ type filter hook input priority 0 ; }}")
        self.run(index, f"{program('nft')} add rule ip lab in {match} drop")

    def lose_packets(self, index, percent):
        """Between this node and the others; the worker's own path stays clean."""
        self.drop(
            index, f"iifname {INTERFACE} ip saddr != {SWITCH_ADDRESS} numgen random mod 100 <= {percent - 1}"
        )

    def heal(self, index):
        self.run(index, f"tc qdisc del dev {INTERFACE} root", check=False)
        self.run(None, f"tc qdisc del dev port{index} root", check=False)
        self.run(index, f"{program('nft')} flush ruleset", check=False)
        self.set_mtu(index, 1500)

    def close(self):
        for namespace in self._namespaces:
            subprocess.run([self._ip, "netns", "delete", namespace], check=False)

    def _add_namespace(self, namespace):
        made = subprocess.run([self._ip, "netns", "add", namespace], capture_output=True, text=True)
        if made.returncode:
            lacking(f"network namespaces cannot be made here: {made.stderr.strip()}")
        self._namespaces.append(namespace)
        self._batch(namespace, "link set lo up")

    def _batch(self, namespace, *commands):
        subprocess.run(
            [self._ip, "-n", namespace, "-batch", "-"], input="\n".join(commands), text=True, check=True
        )


def _burst_bytes(rate_mbit):
    """Two milliseconds' worth, and no less than one offloaded segment."""
    return max(70_000, int(rate_mbit * 250))


def _bucket(rate_mbit):
    return f"tbf rate {rate_mbit}mbit burst {_burst_bytes(rate_mbit)} latency 400ms"
