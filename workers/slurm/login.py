"""One connection to a login host, on which any number of Slurm's commands run at once."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from workers.node import relay
from workers.remote.errors import LoginError, NodeError, Problem
from workers.remote.fleet import Fleet
from workers.remote.hosts import Host
from workers.remote.program import Program
from workers.remote.transport import Channel

RELAY_DEADLINE_S = 7 * 86400  # it dies with its connection long before
COMMAND_TIMEOUT_S = 90.0  # Slurm's own commands give up on a silent controller after about a minute
MAX_OUTPUT_BYTES = 128 << 20  # 20,000 nodes print about a fifth of it
_NEEDS_A_PERSON = (Problem.KEY_REJECTED, Problem.SECOND_FACTOR, Problem.HOST_KEY_CHANGED, Problem.NO_PYTHON)


@dataclass(frozen=True)
class Output:
    status: int
    text: str
    errors: str


class _Command:
    def __init__(self, number: int, relay_program: Program) -> None:
        self.number = number
        self.streams = {relay.STDOUT: asyncio.StreamReader(), relay.STDERR: asyncio.StreamReader()}
        self._relay = relay_program
        self._ended = asyncio.Event()
        self._status: int | None = None

    def write(self, data: bytes) -> None:
        self._relay.send({"number": self.number, "input": data.decode("latin-1")})

    def end(self, status: int | None) -> None:
        if not self._ended.is_set():
            self._status = status
            self._ended.set()
            for stream in self.streams.values():
                stream.feed_eof()

    async def wait(self) -> int | None:
        await self._ended.wait()
        return self._status


class Login:
    """Connects when it is first used. Once `failure` is set, everything raises it."""

    def __init__(self, fleet: Fleet, host: Host) -> None:
        self.fleet = fleet
        self.host = host
        self.failure: Exception | None = None
        self._commands: dict[int, _Command] = {}
        self._numbers = itertools.count()
        self._relay: Program | None = None
        self._settled = asyncio.Event()
        self._connection: asyncio.Task[None] | None = None

    @contextlib.asynccontextmanager
    async def start(self, arguments: Sequence[str]) -> AsyncIterator[Channel]:
        self._connection = self._connection or asyncio.create_task(self._stay_connected())
        await self._settled.wait()
        if self.failure:
            raise self.failure
        assert self._relay
        command = _Command(next(self._numbers), self._relay)
        self._commands[command.number] = command
        self._relay.send({"number": command.number, "start": list(arguments)})
        try:
            yield Channel(command, command.streams[relay.STDOUT], command.streams[relay.STDERR], command.wait)
        finally:
            self._relay.send({"number": command.number})
            try:
                # The next job on that node can start only when this one has given it back.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(command.wait(), 2 * relay.EXIT_GRACE_S)
            finally:
                del self._commands[command.number]

    async def run(self, *arguments: str) -> Output:
        async with self.start(arguments) as channel:
            try:
                async with asyncio.timeout(COMMAND_TIMEOUT_S):
                    status = await channel.wait()
            except TimeoutError:
                message = f"{arguments[0]} gave no answer on {self.host.name} in {COMMAND_TIMEOUT_S:.0f} s."
                raise LoginError(f"{message} Check Slurm's controller.", may_pass=True) from None
            if status is None:
                assert self.failure
                raise self.failure
            text, errors = [
                await stream.read(MAX_OUTPUT_BYTES) for stream in (channel.stdout, channel.stderr)
            ]
        return Output(status, text.decode(errors="replace"), errors.decode(errors="replace"))

    async def close(self) -> None:
        if self._connection:
            self._connection.cancel()
            await asyncio.gather(self._connection, return_exceptions=True)
        await self.fleet.transport.close()

    async def _stay_connected(self) -> None:
        try:
            async with self.fleet.launch(self.host, relay.__name__, deadline_s=RELAY_DEADLINE_S) as program:
                self._relay = program
                self._settled.set()
                while True:
                    self._deliver(await program.receive())
        except NodeError as error:
            self.failure = login_failed(error)
        except Exception as error:
            self.failure = error
        finally:
            self._settled.set()
            for command in self._commands.values():
                command.end(None)

    def _deliver(self, message: bytes | dict[str, int]) -> None:
        if isinstance(message, bytes):
            number, stream = relay.HEADER.unpack_from(message)
            if number in self._commands:
                self._commands[number].streams[stream].feed_data(message[relay.HEADER.size :])
        elif message["number"] in self._commands:
            self._commands[message["number"]].end(message["status"])


def login_failed(error: NodeError) -> LoginError:
    return LoginError(
        f"The login host cannot be used. {error}", may_pass=error.problem not in _NEEDS_A_PERSON
    )
