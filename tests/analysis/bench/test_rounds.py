import itertools
import random

import pytest

from analysis.bench.rounds import every_pair, near_far_and_random


def is_disjoint(pairs):
    nodes = [node for pair in pairs for node in pair]
    return len(nodes) == len(set(nodes))


@pytest.mark.parametrize("size", [0, 1, 2, 3, 4, 7, 16, 33])
def test_a_full_matrix_takes_about_one_round_a_node(size):
    rounds = every_pair(range(size))
    assert sorted(itertools.chain(*rounds)) == list(itertools.combinations(range(size), 2))
    assert len(rounds) <= size
    assert all(map(is_disjoint, rounds))


@pytest.mark.parametrize("size", [5, 6, 17, 4096])
def test_a_quick_survey_leaves_no_node_out(size):
    rounds = near_far_and_random(list(range(size)), random.Random(0))
    assert {node for pair in itertools.chain(*rounds) for node in pair} == set(range(size))
    assert all(map(is_disjoint, rounds))
