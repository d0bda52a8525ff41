import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.errors import InputError
from analysis.hostlist import compress_hostlist, expand_hostlist


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a\r\nb, c;d a", ["a", "b", "c", "d"]),
        ("gpu[08-10, 20]", ["gpu08", "gpu09", "gpu10", "gpu20"]),
        ("r[1-2]n[1-2]-ib", ["r1n1-ib", "r1n2-ib", "r2n1-ib", "r2n2-ib"]),
        ("ml@gpu[9-10]:2222", ["ml@gpu9:2222", "ml@gpu10:2222"]),
        ("[::1]:22", ["[::1]:22"]),
    ],
)
def test_expands(text, names):
    assert expand_hostlist(text) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [("gpu[5-1]", "backwards"), ("gpu[a-b]", "bad range"), ("n[1-999999999][1-999999999]", "limit")],
)
def test_refuses(text, cause):
    with pytest.raises(InputError, match=cause):
        expand_hostlist(text)


def test_compresses_to_slurms_form():
    assert compress_hostlist(["gpu03", "gpu01", "gpu02", "gpu10", "login"]) == "gpu[01-03,10],login"


@given(st.sets(st.from_regex(r"(gpu|r[12]n)[0-9]{0,3}(-ib)?", fullmatch=True)))
def test_compressing_loses_nothing(names):
    assert set(expand_hostlist(compress_hostlist(names))) == names
