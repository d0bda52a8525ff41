import json
import subprocess
import sys

import pytest

from fabweb.cli import main
from tests.analysis.render.step_tables import figures_in, write_table


@pytest.fixture
def runs(tmp_path):
    slow = write_table(tmp_path / "<b>.csv", extra=[("dataloader", 50, 2)])
    return [str(write_table(tmp_path / "a.csv")), str(slow)]


def test_the_first_line_is_the_answer(runs, capsys):
    assert main(["compare", *runs]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].endswith("dataloader time on rank 2 grew by 50.0 ms.")
    assert any("dataloader of rank 2" in line and "+50.0 ms" in line for line in lines)


def test_json_and_html_together(runs, capsys, tmp_path):
    assert main(["compare", *runs, "--json", "--html", str(tmp_path / "out.html")]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["schema"], document["outcome"], document["beyond_noise"]) == (1, "slower", True)
    assert document["explanation"]["ranks"] == [2]
    page = (tmp_path / "out.html").read_text()
    assert document["summary"] in page
    assert "&lt;b&gt;.csv" in page
    assert list(figures_in(page)) == ["phases", "step-time"]


def test_only_a_regression_fails(runs):
    assert main(["compare", *runs, "--fail-on", "warning"]) == 1
    assert main(["compare", *reversed(runs), "--fail-on", "warning"]) == 0


def test_bad_paths_give_one_line(runs, capsys, tmp_path):
    for arguments in ([runs[0], str(tmp_path / "absent")], [*runs, "--html", str(tmp_path / "absent" / "x")]):
        assert main(["compare", *arguments]) == 2
        printed = capsys.readouterr()
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        assert "absent" in printed.err


def test_the_python_api_beside_the_users_own_analysis_module(runs, tmp_path):
    (tmp_path / "analysis.py").write_text("mine = True")
    script = """
import io, sys, analysis, fabweb
before, after = map(fabweb.analyze, sys.argv[1:])
file = io.BytesIO()
fabweb.save_report(after, file)
after = fabweb.load_report(io.BytesIO(file.getvalue()))
assert fabweb.compare(before, after).explanation.ranks == (2,)
assert after.verdict.summary in fabweb.to_html(after)
fabweb.write_perfetto(after, io.BytesIO())
assert analysis.mine and not {"django", "celery", "torch"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script, *runs], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
