"""Host keys, pinned on first contact. The caller stores what was learned."""

from collections.abc import Mapping

import asyncssh

from workers.remote.hosts import SSH_PORT


def known_hosts_name(name: str, port: int | None) -> str:
    return name.lower() if port in (None, SSH_PORT) else f"[{name.lower()}]:{port}"


def known_hosts_text(keys: Mapping[str, str]) -> str:
    return "".join(f"{name} {key}\n" for name, key in keys.items())


def fingerprint(public_key: str) -> str:
    return asyncssh.import_public_key(public_key).get_fingerprint()


class HostKeys:
    """`learned` and `changed` map a known_hosts name to the public key that the host offered."""

    def __init__(self, known_hosts: str = "") -> None:
        self._known = asyncssh.import_known_hosts(known_hosts)
        self.learned: dict[str, str] = {}
        self.changed: dict[str, str] = {}

    def trusted(self, name: str) -> tuple[list[asyncssh.SSHKey], ...]:
        """Keys, authorities and revoked keys, as asyncssh takes them."""
        return tuple(list(keys) for keys in self._known.match(name, "", None)[:3])

    def accept_unlisted(self, name: str, key: asyncssh.SSHKey) -> bool:
        offered = " ".join(key.export_public_key().decode().split()[:2])
        keys, authorities, _ = self.trusted(name)
        if keys or authorities or self.learned.setdefault(name, offered) != offered:
            self.changed[name] = offered
            return False
        return True
