"""Distance for one node of the namespace lab, on kernels that have no netem.

The node's link is cut open and led through two tap devices, and a process holds each frame for a while
between them. The taps pass offloaded segments whole, which keeps that process cheap.
"""

import collections
import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
import time

from tests.lab.requirements import lacking

TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
TAP_WITH_OFFLOAD_HEADER = 0x0002 | 0x1000 | 0x4000
CHECKSUM_AND_SEGMENTATION = 0x01 | 0x02 | 0x04
FRAME_BYTES = 66_000


@contextlib.contextmanager
def delayed(network, index, rtt_ms):
    """Adds `rtt_ms` to every round trip to and from the node."""
    if not os.path.exists("/dev/net/tun"):
        lacking("a delayed link needs /dev/net/tun")
    near, far, bridge = f"near{index}", f"far{index}", f"line{index}"
    with network.inside():
        taps = [_open_tap(near), _open_tap(far)]
    command = [sys.executable, "-m", __name__, str(rtt_ms / 2000), *map(str, taps)]
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    with subprocess.Popen(
        command, pass_fds=taps, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root
    ) as line:
        for tap in taps:
            os.close(tap)
        line.stdout.readline()
        network.run(None, f"ip link add {bridge} up type bridge")
        for device, master in ((f"port{index}", bridge), (near, bridge), (far, "switch")):
            network.run(None, f"ip link set {device} master {master} txqueuelen 20000 up")
        try:
            yield
        finally:
            network.run(None, f"ip link set port{index} master switch")
            network.run(None, f"ip link delete {bridge}")


def _open_tap(name):
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITH_OFFLOAD_HEADER))
    fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUM_AND_SEGMENTATION)
    return tap


def _carry(delay_s, first, second):
    """Until standard input closes, so that it cannot outlive its test."""
    held = collections.deque()
    print(flush=True)
    while True:
        wait_s = max(0, held[0][0] - time.monotonic()) if held else None
        for tap in select.select([0, first, second], [], [], wait_s)[0]:
            if tap == 0:
                return
            with contextlib.suppress(BlockingIOError):
                for _ in range(64):
                    held.append((time.monotonic() + delay_s, first + second - tap, os.read(tap, FRAME_BYTES)))
        while held and held[0][0] <= time.monotonic():
            _, tap, frame = held.popleft()
            with contextlib.suppress(OSError):  # the other side is not up yet
                os.write(tap, frame)


if __name__ == "__main__":
    _carry(float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
