import asyncio
import os
import signal

import pytest

from tests.lab.cluster import Lab
from tests.lab.processes import wait_until
from workers.remote.errors import NodeError, Problem
from workers.remote.fleet import Fleet
from workers.remote.openssh import OpenSsh

PROGRAM = "tests.workers.misbehaving_program"


@pytest.fixture
def node(tmp_path):
    with Lab(tmp_path, 1) as lab:
        yield lab.nodes[0]


@pytest.fixture(params=["builtin", "openssh"])
def run(request, node):
    """Launch the program in one of its moods, and hand it to `talk`."""

    async def launch(mood, talk, deadline_s, python):
        lab = node.lab
        openssh = OpenSsh(identity=lab.identity, known_hosts=lab.known_hosts, config=os.devnull)
        fleet = lab.fleet(python=python) if request.param == "builtin" else Fleet(openssh, python=python)
        async with fleet, fleet.launch(node.host, PROGRAM, mood, deadline_s=deadline_s) as program:
            return await talk(program)

    def run(mood, talk=lambda program: program.result(), deadline_s=60, python="python3"):
        return asyncio.run(launch(mood, talk, deadline_s, python))

    return run


def assert_nothing_is_left(node):
    wait_until(lambda: not node.processes(), "the node's processes to end", timeout_s=20)


def test_bytes_and_messages_pass_both_ways_despite_chatter(run, node):
    async def talk(program):
        data = await program.receive()
        program.send({"text": "$(reboot) é" * 20_000})
        return data, await program.result()

    (node.home / "json.py").write_text("raise SystemExit('shadowed')")
    data, result = run("echo", talk, python="echo Welcome && python3")
    assert data == bytes(range(256)) * 4096
    assert result == {"text": "$(reboot) é" * 20_000}
    assert [path.name for path in node.home.iterdir()] == ["json.py"]


@pytest.mark.parametrize(("mood", "words"), [("raise", "no such device"), ("crash", "exit status 137")])
def test_a_failure_names_the_node_and_the_cause(run, node, mood, words):
    with pytest.raises(NodeError, match=f"{node.address}.*{words}"):
        run(mood)


def test_leaving_early_kills_the_program_and_its_children(run, node):
    async def talk(program):
        await program.receive()
        return [process.name() for process in node.processes()]

    assert "sleep" in run("linger", talk)
    assert_nothing_is_left(node)


def test_a_frozen_program_dies_at_its_deadline(run, node):
    with pytest.raises(NodeError) as caught:
        run("freeze", deadline_s=1)
    assert caught.value.problem is Problem.DEADLINE
    assert_nothing_is_left(node)


def test_a_silent_worker_ends_the_program(run, node, monkeypatch):
    monkeypatch.setattr("workers.remote.fleet.SILENCE_S", 1)

    async def go_silent(program):
        await program.receive()
        assert_nothing_is_left(node)  # blocks the event loop, and so the heartbeats

    run("linger", go_silent)


def test_a_killed_watchdog_takes_the_program_along(run, node):
    async def talk(program):
        os.kill((await program.receive())["watchdog"], signal.SIGKILL)
        assert_nothing_is_left(node)

    run("linger", talk)


def test_a_node_that_dies_midway_is_a_lost_connection(run, node):
    async def talk(program):
        await program.receive()
        node.stop()
        await program.result()

    with pytest.raises(NodeError) as caught:
        run("linger", talk)
    assert caught.value.problem is Problem.CONNECTION_LOST
