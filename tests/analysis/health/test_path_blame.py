"""Simulated pings: who answers for a lossy path."""

import itertools

import pytest

from analysis.health.facts import Address, NodeFacts, Path
from analysis.health.judge import judge


def blamed(size, lost):
    """Each node pings the three before it, and `lost(a, b)` of a hundred packets go missing."""
    nodes = []
    for own in range(size):
        paths = tuple(
            Path(
                source=f"10.0.0.{own}",
                target=f"10.0.0.{other}",
                sent=100,
                received=100 - lost(own, other),
                rtt_ms=0.1,
                tried_mtu_bytes=1500,
                passed_mtu_bytes=1500 if lost(own, other) < 100 else None,
            )
            for other in range(max(0, own - 3), own)
        )
        address = Address(interface="eth0", address=f"10.0.0.{own}", netmask="255.255.255.0", mtu_bytes=1500)
        nodes.append(NodeFacts(host=str(own), probed_at=0, addresses=(address,), paths=paths))
    return {int(host) for host in judge(nodes).bad_hosts}


@pytest.mark.parametrize("size", [3, 4, 5, 12])
@pytest.mark.parametrize("percent", [3, 30, 100])
def test_one_lossy_node_is_named_wherever_it_stands(size, percent):
    for bad in range(size):
        assert blamed(size, lambda *ends, bad=bad: percent * (bad in ends)) == {bad}


@pytest.mark.parametrize("size", [4, 5, 6, 12])
def test_two_lossy_nodes_are_named_and_not_the_node_between_them(size):
    for bad in map(set, itertools.combinations(range(size), 2)):
        assert blamed(size, lambda *ends, bad=bad: 10 * len(bad.intersection(ends))) == bad


def test_where_one_path_is_all_there_is_both_ends_are_suspects():
    assert blamed(2, lambda *ends: 10) == {0, 1}
    assert blamed(8, lambda *ends: 10 * (set(ends) == {3, 4})) == {3, 4}


def test_a_stray_lost_packet_or_filtered_icmp_accuses_nobody():
    assert blamed(8, lambda *ends: 1) == set()
    assert blamed(8, lambda *ends: 2 * (set(ends) == {3, 4})) == set()
    assert blamed(8, lambda *ends: 100) == set()
