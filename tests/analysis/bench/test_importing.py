import pytest

from analysis.bench.expectation import Context
from analysis.bench.imported import import_nccl_tests
from analysis.bench.measurements import Collective
from analysis.errors import InputError
from tests.shared_data import shared_path

FILES = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "reducescatter": "reduce_scatter",
}


def printed(name):
    return shared_path(f"tools/nccl-tests/{name}.txt").read_text()


@pytest.mark.parametrize("name", FILES)
def test_our_formula_gives_the_busbw_that_nccl_tests_printed(name):
    collective = Collective(FILES[name])
    (sweep,) = import_nccl_tests(printed(name), Context(), collective).sweeps
    largest = sweep.points[-1]
    ours_gb_s = largest.size_bytes / largest.time_us / 1e3 * collective.bus_factor(sweep.ranks)
    assert ours_gb_s == pytest.approx(largest.busbw_gb_s, rel=0.01)
    assert sweep.fit_busbw_gb_s == pytest.approx(sweep.peak_busbw_gb_s, rel=0.1)


def test_an_import_alone_is_not_called_healthy():
    assert (
        import_nccl_tests(printed("allreduce"), Context(), Collective.ALL_REDUCE).verdict.cause == "unknown"
    )


def test_output_without_results_is_refused():
    with pytest.raises(InputError, match="no table"):
        import_nccl_tests("\n".join(printed("allreduce").splitlines()[:8]), Context())
