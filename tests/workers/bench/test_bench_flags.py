import pytest

from fabweb.cli import main
from tests.lab.cluster import Lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab"), 1) as lab:
        yield lab


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--collectives", "gossip"], "no 'gossip'"),
        (["--dtypes", ""], "Choose from float32"),
        (["--max-size", "99T"], "not a size"),
        (["--soak", "nan"], "--soak"),
        (["--expect", "-1"], "--expect"),
        (["--ranks-per-node", "0"], "--ranks-per-node"),
        (["--env", "no value"], "not a setting"),
        (["--baseline", __file__], "not what fabweb bench --json printed"),
    ],
)
def test_a_bad_flag_is_refused_before_any_node_is_touched(lab, capsys, flags, words):
    assert main(["bench", *lab.cli_arguments, *flags]) == 2
    assert words in capsys.readouterr().err
    assert "Accepted" not in lab.nodes[0].log()
