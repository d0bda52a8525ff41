import pytest

from analysis.wording import change, duration, name_ranks, size


@pytest.mark.parametrize(
    ("ms", "text"),
    [
        (None, "unknown"),
        (float("nan"), "unknown"),
        (0, "0 ms"),
        (0.123, "0.12 ms"),
        (61.24, "61.2 ms"),
        (99.99, "100 ms"),
        (2209.8, "2,210 ms"),
        (46_614, "46.6 s"),
    ],
)
def test_duration(ms, text):
    assert duration(ms) == text


def test_change_and_size():
    assert (change(5), change(-5), change(None)) == ("+5.0 ms", "-5.0 ms", "unknown")
    assert (size(4), size(26_214_400), size(None)) == ("4 B", "26.21 MB", "unknown")


@pytest.mark.parametrize(
    ("ranks", "text"),
    [
        ([2], "rank 2"),
        ([7, 6], "ranks 6 and 7"),
        (range(16), "ranks 0-15"),
        (range(0, 4000, 2), "ranks 0, 2, 4, 6 and 1,996 more"),
    ],
)
def test_ranks(ranks, text):
    assert name_ranks(ranks) == text
