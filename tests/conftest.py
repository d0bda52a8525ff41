import pytest

from tests.lab.cluster import Lab


@pytest.fixture
def lab(tmp_path):
    """Four OpenSSH nodes on loopback addresses."""
    with Lab(tmp_path / "lab", 4) as lab:
        yield lab


@pytest.fixture
def namespace_lab(tmp_path):
    """Four OpenSSH nodes, each with a network of its own. Needs root."""
    with Lab(tmp_path / "lab", 4, namespaces=True) as lab:
        yield lab
