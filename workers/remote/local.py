"""This machine itself, for commands that are typed on a login host."""

from contextlib import AbstractAsyncContextManager

from workers.remote.hosts import Host
from workers.remote.subprocess_channel import subprocess_channel
from workers.remote.transport import Channel


class LocalShell:
    def start(self, host: Host, command: str) -> AbstractAsyncContextManager[Channel]:
        # Ctrl-C must not reach it: it is still needed, to cancel what was queued.
        return subprocess_channel(["bash", "-c", command], detached=True)

    async def close(self) -> None:
        """Every channel has ended its own process."""
