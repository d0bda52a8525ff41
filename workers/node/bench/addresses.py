"""How ranks find each other, on nodes whose names need not resolve."""

import contextlib
import fcntl
import os
import socket
import struct
from typing import Dict, List, Optional, Tuple

SIOCGIFADDR = 0x8915
CONNECT_TIMEOUT_S = 5.0
LOOPBACK = "127.0.0.1"


def interfaces() -> Dict[str, str]:
    """IPv4 address -> interface name."""
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(handle, SIOCGIFADDR, struct.pack("256s", name.encode()))
                found[socket.inet_ntoa(answer[20:24])] = name
    return found


def own_addresses() -> List[str]:
    """Best first: the host name's, which a job would use, then the one that SSH came to, then the rest."""
    outer = [address for address, name in interfaces().items() if name != "lo"]
    named: List[str] = []
    with contextlib.suppress(OSError):
        named = [address for address in socket.gethostbyname_ex(socket.gethostname())[2] if address in outer]
    by_ssh = [] if "SLURM_JOB_ID" in os.environ else os.environ.get("SSH_CONNECTION", "").split()[2:3]
    if by_ssh and by_ssh[0].startswith("127."):  # its peers may be on this machine too
        named = by_ssh + named
    return list(dict.fromkeys(named + by_ssh + outer)) or [LOOPBACK]


def reach(addresses: List[str], port: int) -> Tuple[str, str]:
    """The first of the leader's addresses that answers, and this node's address on that route."""
    failures = []
    for address in addresses:
        try:
            with socket.create_connection((address, port), CONNECT_TIMEOUT_S) as connection:
                return address, connection.getsockname()[0]
        except OSError as error:
            failures.append(f"{address}: {error.strerror or error}")
    raise ConnectionError(f"no route to its peer on port {port} ({'; '.join(failures)})")


def interface_of(address: str) -> Optional[str]:
    return "lo" if address.startswith("127.") else interfaces().get(address)
