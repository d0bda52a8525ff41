import pytest

from tests.lab.slurm import SlurmLab
from tests.lab.slurm_records import register_slurm


@pytest.fixture
def slurm(tmp_path):
    with SlurmLab(tmp_path / "slurm", 4) as lab:
        yield lab


@pytest.fixture
def cluster(transactional_db, slurm):
    return register_slurm(slurm)
