"""On simulated step times."""

import numpy as np
import pytest

from analysis.watch.condition import patience_for
from analysis.watch.onset import find_slowdown, recovery
from analysis.watch.series import MAX_SAMPLES, extended
from tests.watch.simulated import series_of


def steps(count, ms, seed=0, noise=0.03):
    return ms * np.random.default_rng(seed).lognormal(0, noise, count)


@pytest.mark.parametrize(("before", "after"), [(30, 30), (5000, 25), (20, 3000)])
@pytest.mark.parametrize("ratio", [1.15, 3])
def test_a_slowdown_is_dated_to_within_three_steps_among_checkpoints(before, after, ratio):
    for seed in range(20):
        times = np.concatenate([steps(before, 1000, seed), steps(after, 1000 * ratio, seed + 99)])
        times[seed % 7 :: 13] += 60_000
        found = find_slowdown(series_of(times), patience_s=10)
        assert abs(found.step - before) <= 3
        assert found.after_ms / found.before_ms == pytest.approx(ratio, rel=0.05)
        assert not found.is_gradual


@pytest.mark.parametrize("noise", [0.01, 0.1, 0.4])
def test_a_steady_job_is_never_called_slow_however_often_it_is_looked_at(noise):
    series = series_of(steps(3000, 1000, noise=noise))
    series["step_ms"][::50] += 120_000
    assert not any(find_slowdown(series[:end], patience_s=30) for end in range(0, 3000, 7))


def test_what_passes_within_the_patience_is_no_slowdown_even_with_a_long_pause_in_it():
    times = np.concatenate([steps(500, 100), [900_000], steps(100, 150)])
    assert find_slowdown(series_of(times), patience_s=60) is None
    assert find_slowdown(series_of(times), patience_s=10)
    assert find_slowdown(series_of(np.concatenate([times, steps(8, 100)])), patience_s=10) is None


def test_a_restart_that_warms_up_is_no_slowdown_but_one_that_stays_slow_is_dated_to_its_first_step():
    warm_up = [90_000, 5000, 2000]
    assert find_slowdown(series_of(steps(100, 1000), [*warm_up, *steps(40, 1000)]), 10) is None
    found = find_slowdown(series_of(steps(100, 1000), [*warm_up, *steps(40, 1300)]), 10)
    assert (found.attempt, found.step) == (2, 100)


def test_a_creep_is_found_and_called_one():
    assert find_slowdown(series_of(steps(4000, 1000, noise=0.01) * np.linspace(1, 1.4, 4000)), 60).is_gradual


def test_a_job_that_was_slower_at_its_start_is_held_against_its_latest_pace():
    found = find_slowdown(series_of([*steps(100, 2000), *steps(300, 1000), *steps(50, 1400)]), 10)
    assert found.step == 400


def test_recovery_has_to_last_too():
    slow = steps(100, 1500)
    assert recovery(series_of([*slow, *steps(20, 1000)]), 1000, patience_s=60) is None
    assert recovery(series_of([*slow, *steps(70, 1000)]), 1000, patience_s=60)


def test_a_series_stays_bounded_and_keeps_its_latest_steps_whole():
    everything = series_of(steps(100_000, 100))
    series = everything[:0]
    for start in range(0, 100_000, 1000):
        series = extended(series, everything[max(start - 10, 0) : start + 1000])
    assert len(series) <= MAX_SAMPLES
    assert (np.diff(series["step"]) > 0).all()
    assert series["step"][-4000:].tolist() == list(range(96_000, 100_000))
    assert (series["step"] < 50_000).sum() > 100


def test_patience_outgrows_a_pause_that_the_job_came_back_from_but_not_a_hang_or_its_compiling():
    series = series_of([900_000, *steps(50, 1000), 200_000, *steps(50, 1000)])
    assert patience_for(series, 300) == 600
    assert patience_for(series, 300, frozenset({(1, 50)})) == 300
