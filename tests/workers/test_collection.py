import asyncio
import os
import sys

import pytest

from tests.lab.processes import wait_until
from workers.collection import Collector


@pytest.fixture
def collect(lab, tmp_path):
    async def collect(pattern, on_progress):
        (tmp_path / "fetched").mkdir()
        async with lab.fleet() as fleet:
            collector = Collector(fleet, tmp_path / "fetched", on_progress, lambda error: None)
            return await collector.collect(lab.hosts, str(pattern))

    return lambda pattern, on_progress=lambda host, text: None: asyncio.run(collect(pattern, on_progress))


def write_old(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (1e9, 1e9))


def contents(collection):
    return sorted(file.path.read_bytes() for file in collection.files)


def test_a_shared_file_comes_once_and_belongs_to_no_node(collect, tmp_path):
    files = [b"{%d" % rank + os.urandom(1_500_000) for rank in range(6)]
    for rank, data in enumerate(files):
        write_old(tmp_path / "shared" / f"rank{rank}.json", data)
    collection = collect(tmp_path / "shared" / "*.json")
    assert contents(collection) == files
    assert {file.owner for file in collection.files} == {None}
    assert all(not outcome.startswith("Sent 0") for outcome in collection.outcomes.values())
    assert (tmp_path / "shared" / "rank0.json").stat().st_atime == 1e9


def test_files_of_one_path_on_different_disks_are_different_files(collect, lab):
    for node in lab.nodes:
        write_old(node.home / "trace.json", b"{%d}" % node.index)
    collection = collect("~/trace.json")
    assert {file.owner: file.path.read_bytes() for file in collection.files} == {
        node.host: b"{%d}" % node.index for node in lab.nodes
    }


def test_another_node_sends_a_shared_file_when_the_first_dies(collect, lab, tmp_path):
    for rank in range(4):
        write_old(tmp_path / "shared" / f"{rank}.json", b"{%d}" % rank)

    def kill_after_listing(host, text):
        if host == lab.hosts[0] and text.startswith("Found"):
            lab.nodes[0].stop()

    collection = collect(tmp_path / "shared", kill_after_listing)
    assert len(collection.files) == 4
    assert list(collection.failures) == [lab.hosts[0]]


def test_a_path_with_shell_characters_stays_a_path(collect, lab):
    name = "-rf $(touch ran); 'a' `b` [1]"
    write_old(lab.nodes[0].home / name / "trace.json", b"{}")
    assert contents(collect(name)) == [b"{}"]
    assert not (lab.nodes[0].home / "ran").exists()


def test_checkpoints_pipes_and_unfinished_files_stay_where_they_are(collect, lab):
    folder = lab.nodes[0].home / "run"
    for name, data in {"trace": b"{}", "model.pt": b"PK\3\4", "next.json.tmp": b"{"}.items():
        write_old(folder / name, data)
    os.mkfifo(folder / "pipe.json")
    assert contents(collect("run")) == [b"{}"]


@pytest.mark.slow
def test_a_growing_document_is_left_out_and_a_growing_log_ends_on_a_whole_line(collect, lab):
    node = lab.nodes[0]
    grow = (
        "import time\nwhile True:\n"
        " open('a.json', 'a').write('{'); open('b.jsonl', 'a').write('end\\nstart '); time.sleep(0.02)"
    )
    node.popen([sys.executable, "-c", grow])
    wait_until((node.home / "b.jsonl").exists, "the writer")
    collection = collect("*.json*")
    assert [data[-4:] for data in contents(collection)] == [b"end\n"]
    assert collection.left_out == [f"{node.home}/a.json was left out: it is still being written."]
