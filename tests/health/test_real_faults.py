"""Faults that really happen to lab nodes land on the right node, and on no other."""

import os
import sys

import pytest

from tests.lab.cluster import Lab
from tests.lab.processes import wait_until
from tests.lab.requirements import lacking, program

SPIN = ["sh", "-c", "while :; do :; done"]


def test_healthy_nodes_on_a_busy_machine_show_no_warning(lab, check, faults):
    lab.nodes[0].popen(SPIN)  # on no node's own cores, and so the machine's

    health = check(lab)

    assert faults(health) == set()
    facts = health.nodes["node01"]
    assert facts.reach.setup_ms > facts.tcp_rtt_ms > 0
    assert abs(facts.reach.clock_offset_ms) <= facts.reach.clock_error_ms + 1
    assert facts.system.cpu_count == os.cpu_count()
    assert "/" in [mount.path for mount in facts.mounts]
    wait_until(lambda: all("sshd" in p.name() for p in lab.nodes[1].processes()), "the probe's end")


def test_network_faults_are_blamed_on_the_node_and_not_on_its_partners(tmp_path, check, faults):
    program("ping")
    with Lab(tmp_path, 7, namespaces=True) as lab:
        lab.network.set_mtu(0, 1400)
        lab.network.lose_packets(2, 12)
        lab.network.run(None, "ip link set port4 mtu 1300")
        lab.nodes[6].stop()

        health = check(lab)

    assert faults(health) == {
        ("node01", "mtu-mismatch"),
        ("node03", "packet-loss"),
        ("node05", "mtu-mismatch"),
        ("node07", "node-unreachable"),
    }
    assert "1280 pass" in health.findings_of("node05")[0].evidence[0]


def test_a_network_that_filters_ping_is_not_checked(namespace_lab, check, faults):
    program("ping")
    for index in range(4):
        namespace_lab.network.drop(index, "ip protocol icmp")

    health = check(namespace_lab)

    assert faults(health) == set()
    assert all("paths" in node.not_checked for node in health.nodes.values())
    assert health.checklist()[2].state == "not-checked"


def test_a_hog_shows_on_the_node_whose_cores_it_takes_and_a_busy_rank_does_not(lab, check, faults):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        lacking("pinning nodes apart needs two cores")
    for node, cpu in zip(lab.nodes[:2], cpus, strict=False):
        node.cpus = str(cpu)
        node.restart()
    lab.nodes[0].popen(SPIN, env={"RANK": "0"})
    hog = lab.nodes[1].popen(SPIN)

    health = check(lab)

    assert faults(health) == {("node02", "cpu-hog")}
    assert f"pid {hog.pid}" in health.findings_of("node02")[0].summary
    assert health.nodes["node01"].busy


def test_a_hung_tool_costs_only_its_own_check(lab, check, faults):
    lab.nodes[1].add_tool("nvidia-smi", "trap '' TERM; sleep 600")
    lab.nodes[2].add_tool("dmesg", "echo 'dmesg: read kernel buffer failed: Operation not permitted'; exit 1")

    health = check(lab, deadline_s=5)

    assert faults(health) == {("node02", "gpu-hung")}
    assert {"host", "network", "mounts", "processes"} <= set(health.nodes["node02"].checked)
    assert "not permitted" in health.nodes["node03"].not_checked["kernel-log"]
    wait_until(lambda: "sleep" not in [p.name() for p in lab.nodes[1].processes()], "the hung tool's end")


def test_a_mount_whose_server_never_answers_is_a_finding(tmp_path, check, faults):
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        lacking("a FUSE mount needs root and /dev/fuse")
    stale = tmp_path / "data sets"
    stale.mkdir()
    # In a mount namespace of the probe's own, with nobody reading the server's end.
    mount = f'mount -c -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 filer "{stale}"'
    python = f"""unshare -m sh -c 'exec 9<>/dev/fuse && {mount} && exec {sys.executable} "$@"' --"""
    with Lab(tmp_path / "lab", 1) as lab:
        health = check(lab, python=python, deadline_s=4)

    assert [(f.code, f.subject) for f in health.findings if f.severity != "info"] == [
        ("mount-stale", str(stale))
    ]
    assert next(mount for mount in health.nodes["node01"].mounts if mount.path == "/").free_bytes


@pytest.mark.parametrize("sudo", [False, True])
def test_sudo_is_used_only_when_asked_and_only_for_the_listed_commands(tmp_path, check, sudo):
    if os.system("unshare -U true"):
        lacking("user namespaces are off")
    with Lab(tmp_path, 1) as lab:
        node = lab.nodes[0]
        node.add_tool("sudo", 'echo "$*" >> "$HOME/sudo.log"; echo "sudo: a password is required"; exit 1')
        node.add_tool("lspci", "")
        health = check(lab, python="unshare -U python3", sudo=sudo)  # there it is not root

    if sudo:
        assert set((node.home / "sudo.log").read_text().splitlines()) == {
            "-n dmesg",
            "-n lspci -vvv",
            "-n find /proc -maxdepth 2 -name io -exec grep -H _bytes {} +",
        }
        assert "password is required" in health.nodes["node01"].not_checked["kernel-log"]
    else:
        assert list(node.home.iterdir()) == []
    assert health.status("node01") == "ok"
