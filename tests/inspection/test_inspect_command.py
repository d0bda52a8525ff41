import json
import subprocess
import sys

import pytest

from fabweb.cli import main
from tests.analysis.tools.outputs import ibstat, nccl_tests, xid


@pytest.fixture
def slow_port(tmp_path):
    path = tmp_path / "ib.txt"
    path.write_text(ibstat(changes={3: {"rate": 200}}))
    return str(path)


def test_json_follows_the_contract(slow_port, tmp_path, capsys):
    (tmp_path / "nccl.txt").write_text(nccl_tests())
    assert main(["inspect", slow_port, str(tmp_path / "nccl.txt"), "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    ports, run = document["inputs"]
    assert (document["schema"], ports["file"], ports["tool"]) == (1, slow_port, "ibstat")
    assert (run["facts"]["ranks"], run["facts"]["peak_busbw_gb_s"], len(run["facts"]["rows"])) == (16, 375, 2)
    (finding,) = document["findings"]
    assert finding.keys() >= {"code", "severity", "subject", "summary", "evidence", "next_step"}
    assert (finding["code"], finding["severity"], finding["file"]) == ("link-rate-low", "warning", slow_port)


def test_fail_on(slow_port, capsys):
    assert [main(["inspect", slow_port, "--fail-on", level]) for level in ("warning", "critical")] == [1, 0]
    assert "mlx5_3 port 1: 200 Gb/s" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "No such file"), (".", "folder"), ("notes", "Understood")]
)
def test_unreadable_input_is_one_line_and_status_2(name, cause, slow_port, tmp_path, capsys):
    (tmp_path / "notes").write_text("hello\n")
    assert main(["inspect", slow_port, str(tmp_path / name), "--json"]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


def test_standard_input_without_django():
    program = "import sys, fabweb.cli; fabweb.cli.main(['inspect', '-']); assert 'django' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", program], input=xid(79).encode("utf-16"), capture_output=True
    )
    assert done.returncode == 0
    assert b"gpu-lost" in done.stdout
