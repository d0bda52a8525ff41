"""Hosts as people write them: `gpu[01-16]`, `user@host:2222`."""

import ipaddress
import re
from dataclasses import dataclass

from analysis.errors import InputError
from analysis.hostlist import expand_hostlist

SSH_PORT = 22

# Names reach ssh's arguments and a user's ProxyCommand, so nothing that a shell or getopt reads gets in.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_USER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}")
_NAME_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]*:[^\]]*)\]|(?P<name>[^:]*))(?::(?P<port>[^:]*))?")
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")


@dataclass(frozen=True)
class Host:
    name: str
    user: str | None = None
    port: int | None = None

    def __str__(self) -> str:
        """As it would be typed."""
        name = f"[{self.name}]" if ":" in self.name and self.port else self.name
        return f"{self.user + '@' if self.user else ''}{name}{f':{self.port}' if self.port else ''}"


def parse_hosts(text: str) -> list[Host]:
    """One host for each name and port, in the order given."""
    hosts: dict[tuple[str, int | None], Host] = {}
    for entry in expand_hostlist(_COMMENT.sub("", re.sub("[\ufeff\u200b]", "", text))):
        host = parse_host(entry)
        hosts.setdefault((host.name, host.port), host)
    if not hosts:
        raise InputError("No hosts were given. List them like gpu[01-16] or user@host:2222.")
    return list(hosts.values())


def parse_host(entry: str) -> Host:
    user, at_sign, address = entry.strip().rpartition("@")
    if at_sign:
        check_user(user)
    match = _NAME_AND_PORT.fullmatch(address)
    name, port = (match["ipv6"] or match["name"], match["port"]) if match else (address, None)
    if not _NAME.fullmatch(name) and not _is_ipv6(name):
        raise InputError(
            f"{entry[:80]!r} is not a host name: use letters, digits, dots and dashes, with no dash first."
        )
    if port is not None and not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise InputError(f"{entry[:80]!r} has a bad port: use a number from 1 to 65535.")
    return Host(name, user or None, int(port) if port else None)


def check_user(user: str) -> None:
    if not _USER.fullmatch(user):
        raise InputError(
            f"{user[:80]!r} is not a user name: use letters, digits, dots and dashes, with no dash first."
        )


def _is_ipv6(name: str) -> bool:
    try:
        return ipaddress.IPv6Address(name).scope_id is None
    except ValueError:
        return False
