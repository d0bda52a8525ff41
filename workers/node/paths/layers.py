"""The layers below a login, from this host to another: name, route, ping, TCP and SSH's greeting."""

import contextlib
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, Optional, Tuple

CONNECT_S = 4.0  # lets a lost SYN be sent twice more
MAX_ADDRESSES = 3
IP_MTU, IPV6_MTU = 14, 24
SMALLEST_MTU_BYTES = 576
SIZES_AT_ONCE = 8
QUICK_PINGS = ("-c", "100", "-i", "0.02")
SLOW_PINGS = ("-c", "15", "-i", "0.2")  # the fastest that an older ping allows a user


def knock(name: str, port: int) -> Dict[str, Any]:
    """Goes as far as it can. The first of the name's addresses that greets is the one reported."""
    try:
        entries = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        return {"stopped_at": "name", "detail": _why(error)}
    attempts = []
    for entry in entries[:MAX_ADDRESSES]:
        attempts.append(_knock_at(entry[0], entry[4]))
        if "stopped_at" not in attempts[-1]:
            return attempts[-1]
    return next((attempt for attempt in attempts if attempt["stopped_at"] != "route"), attempts[0])


def _knock_at(family: int, target: Any) -> Dict[str, Any]:
    found: Dict[str, Any] = {"address": target[0]}
    layer = "route"
    try:
        found["local_address"], found["route_mtu_bytes"] = route(target[0])
        layer = "tcp"
        with socket.socket(family) as connection:
            connection.settimeout(CONNECT_S)
            began = time.perf_counter()
            connection.connect(target)
            found["connect_ms"] = (time.perf_counter() - began) * 1000
            layer = "ssh"
            connection.settimeout(2 * CONNECT_S)
            if b"SSH-" not in connection.recv(4096):
                raise OSError("the port is open, but no SSH server greets there")
    except OSError as error:
        found.update(stopped_at=layer, detail=_why(error))
    return found


def route(address: str) -> Tuple[str, Optional[int]]:
    """The address that packets leave from, and the MTU that the kernel believes in. Nothing is sent."""
    is_v6 = ":" in address
    with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        mtu = None
        with contextlib.suppress(OSError):
            mtu = probe.getsockopt(
                *((socket.IPPROTO_IPV6, IPV6_MTU) if is_v6 else (socket.IPPROTO_IP, IP_MTU))
            )
        return probe.getsockname()[0], mtu


def ping(address: str) -> str:
    """What ping printed; nothing if it is not installed."""
    printed = _ping(address, *QUICK_PINGS)
    return printed if "transmitted" in printed else _ping(address, *SLOW_PINGS)


def path_mtu(address: str, route_mtu_bytes: int) -> Optional[int]:
    """The largest packet that is answered unfragmented; None if none is."""
    header_bytes = 48 if ":" in address else 28

    def fits(size: int) -> bool:
        printed = _ping(address, "-c", "4", "-i", "0.2", "-M", "do", "-s", str(size - header_bytes))
        return "min/avg" in printed

    good, bad = SMALLEST_MTU_BYTES, min(route_mtu_bytes, 65535)
    with ThreadPoolExecutor(SIZES_AT_ONCE) as pool:
        smallest_fits, largest_fits = pool.map(fits, (good, bad))
        if largest_fits or not smallest_fits:
            return bad if largest_fits else None
        while bad - good > 1:
            sizes = range(good + 1, bad, -(-(bad - good) // SIZES_AT_ONCE))
            good = max([good, *(size for size, fit in zip(sizes, pool.map(fits, sizes)) if fit)])
            bad = min([bad, *(size for size in sizes if size > good)])
    return good


def _ping(address: str, *options: str) -> str:
    command = ["ping", "-n", "-q", "-W", "1", *options, address]
    try:
        ended = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=20, env=plain_environment()
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return ended.stdout.decode(errors="replace")


def plain_environment() -> Dict[str, str]:
    return dict(os.environ, LC_ALL="C", PATH=os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin")


def _why(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)
