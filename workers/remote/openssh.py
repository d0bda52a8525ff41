"""SSH through the user's own `ssh`, with all that its configuration holds."""

import asyncio
import contextlib
import shlex
from collections.abc import AsyncIterator
from pathlib import Path

from workers.remote.errors import NodeError, Problem
from workers.remote.hosts import Host
from workers.remote.subprocess_channel import subprocess_channel
from workers.remote.transport import CONNECT_TIMEOUT_S, KEEPALIVE_S, MAX_LOGINS_THROUGH_JUMP, Channel

SSH_FAILED = 255


class OpenSsh:
    def __init__(
        self,
        *,
        identity: Path | None = None,
        known_hosts: Path | None = None,
        config: Path | None = None,
        jump: Host | None = None,
        connect_timeout_s: float = CONNECT_TIMEOUT_S,
    ) -> None:
        options = {
            "BatchMode": "yes",
            "ConnectTimeout": max(1, round(connect_timeout_s)),
            "ServerAliveInterval": KEEPALIVE_S,
            "StrictHostKeyChecking": "accept-new",
            # An open control socket is used, but none is made, and no comfort of a login shell gets in.
            "ControlMaster": "no",
            "ClearAllForwardings": "yes",
            "ForwardAgent": "no",
            "ForwardX11": "no",
            "RemoteCommand": "none",
        }
        if identity:
            options |= {"IdentityFile": _config_path(identity), "IdentitiesOnly": "yes"}
        if known_hosts:
            options["UserKnownHostsFile"] = _config_path(known_hosts)
        self._ssh = ["ssh", "-T", *(["-F", str(config)] if config else [])]
        self._ssh += [f"-o{name}={value}" for name, value in options.items()]
        self._jump = jump
        self._proxied_logins = asyncio.Semaphore(MAX_LOGINS_THROUGH_JUMP)

    @contextlib.asynccontextmanager
    async def start(self, host: Host, command: str) -> AsyncIterator[Channel]:
        def explain(status: int | None, stderr: str) -> NodeError | None:
            if status != SSH_FAILED:
                return None
            lines = stderr.strip().splitlines()
            return NodeError(host, Problem.from_ssh_message(stderr), " ".join(lines[-2:]))

        arguments = [*self._ssh, *self._proxy_option(host), *_destination(host)]
        with contextlib.ExitStack() as login_slot:
            if await _is_proxied(arguments):
                await self._proxied_logins.acquire()
                login_slot.callback(self._proxied_logins.release)
            async with subprocess_channel([*arguments, command], explain, login_slot.close) as channel:
                yield channel

    async def close(self) -> None:
        """Every channel has ended its own process."""

    def _proxy_option(self, host: Host) -> list[str]:
        if self._jump is None:
            return []
        # Not -J, which would leave out the identity and the known hosts file.
        jump = Host(self._jump.name, self._jump.user or host.user, self._jump.port)
        ssh, destination = (shlex.join(part).replace("%", "%%") for part in (self._ssh, _destination(jump)))
        return [f"-oProxyCommand={ssh} -W '[%h]:%p' {destination}"]


def _destination(host: Host) -> list[str]:
    user = ["-l", host.user] if host.user else []
    port = ["-p", str(host.port)] if host.port else []
    return [*user, *port, "--", host.name]


def _config_path(path: Path) -> str:
    return '"{}"'.format(str(path.absolute()).replace("%", "%%").replace('"', '\\"'))


async def _is_proxied(arguments: list[str]) -> bool:
    async with subprocess_channel([arguments[0], "-G", *arguments[1:]]) as channel:
        settings = await channel.stdout.read(-1)
    return b"\nproxyjump " in settings or b"\nproxycommand " in settings
