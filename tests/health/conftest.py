import asyncio

import pytest

from workers.health import check_nodes
from workers.health.session import ProbeOptions


@pytest.fixture
def check():
    """`check(lab)` probes every node; the result names them node01, node02 and so on."""

    def run(lab, python="python3", deadline_s=20, sudo=False, **arguments):
        async def probe():
            async with lab.fleet(python=python) as fleet:
                options = ProbeOptions(deadline_s=deadline_s, sudo=sudo)
                names = {node.host: node.hostname for node in lab.nodes}
                return await check_nodes(fleet, lab.hosts, options=options, names=names, **arguments)

        return asyncio.run(probe())

    return run


@pytest.fixture
def faults():
    return lambda health: {(f.host, f.code) for f in health.findings if f.severity != "info"}
