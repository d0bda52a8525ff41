import json
import subprocess
import sys

import pytest

from tests.lab import hardware


def fabweb_check(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "fabweb", "check", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "django" not in done.stderr
    done.stderr = "".join(line for line in done.stderr.splitlines(True) if not line.startswith("import time"))
    return done


def test_the_json_names_hosts_without_user_or_port(lab):
    dead = lab.nodes[2]
    dead.stop()

    done = fabweb_check(*lab.cli_arguments, "--json")

    document = json.loads(done.stdout)
    assert (done.returncode, document["schema"]) == (0, 1)
    assert [(node["host"], node["reachable"]) for node in document["nodes"]] == [
        (node.address, node is not dead) for node in lab.nodes
    ]
    [finding] = [finding for finding in document["findings"] if finding["severity"] != "info"]
    assert (finding["host"], finding["code"]) == (dead.address, "node-unreachable")
    assert finding["evidence"] and finding["next_step"]
    assert document["exclude"] == dead.address


def test_a_state_file_lets_it_judge_growth_and_fail_on_it(lab, tmp_path):
    hardware.fit_infiniband(lab.nodes[0])
    arguments = [*lab.cli_arguments, "--state", tmp_path / "state", "--fail-on", "warning"]
    first = fabweb_check(*arguments)
    hardware.set_port(lab.nodes[0], "mlx5_0", link_downed=1)

    second = fabweb_check(*arguments)

    assert (first.returncode, second.returncode) == (0, 1)
    assert first.stdout.startswith("All 4 nodes are fit to train on.")
    assert "link-flapping" in second.stdout
    assert f"--exclude={lab.nodes[0].address}\n" in second.stdout


def test_a_node_that_rejects_the_key_is_not_called_dead(lab):
    lab.authorized_keys.write_text("")

    document = json.loads(fabweb_check(*lab.cli_arguments, "--json").stdout)

    assert {node["status"] for node in document["nodes"]} == {"unknown"}
    assert {finding["code"] for finding in document["findings"]} == {"not-probed"}
    assert document["exclude"] == ""


@pytest.mark.parametrize(("hosts", "cause"), [("gpu[3-1]", "backwards"), ("localhost", "not a state file")])
def test_bad_input_is_one_line_and_destroys_nothing(tmp_path, hosts, cause):
    notes = tmp_path / "notes"
    notes.write_text("mine")

    done = fabweb_check("--hosts", hosts, "--state", notes)

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert notes.read_text() == "mine"
