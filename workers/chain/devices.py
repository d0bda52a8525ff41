"""Compute and memory bandwidth of every device, on nodes that a session holds."""

from collections.abc import Mapping

from analysis.diagnosis.devices import DeviceTest
from workers.bench.session import Session
from workers.bench.team import TeamError
from workers.chain.answers import as_record
from workers.remote.errors import NodeError, Problem
from workers.remote.fleet import Fleet
from workers.remote.hosts import Host

SECONDS_EACH = 0.2


async def measure_devices(
    fleet: Fleet, session: Session, names: Mapping[Host, str]
) -> tuple[tuple[DeviceTest, ...], dict[Host, NodeError]]:
    """A node's devices run at once, as in a job, where they share power and cooling."""

    async def measure(host: Host) -> list[DeviceTest]:
        try:
            async with session.team(session.seats([host])) as team:
                answers = await team.call("workers.node.chain.devices:roofline", {"seconds": SECONDS_EACH})
        except TeamError as error:
            raise NodeError(host, Problem.PROGRAM_FAILED, str(error)) from None
        return [as_record(DeviceTest, answer, host, host=names[host]) for answer in answers]

    outcomes = await fleet.each(names, measure)
    tests = tuple(test for tests in outcomes.values() if isinstance(tests, list) for test in tests)
    return tests, {host: error for host, error in outcomes.items() if isinstance(error, NodeError)}
