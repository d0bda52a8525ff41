import os
import random

import pytest
import torch

from analysis.paths.plans import OPTIMIZER_KEY
from workers.node.paths.checkpoint import read


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}])
def test_tied_weights_count_once_and_nested_optimizers_are_found(tmp_path, options):
    tied = torch.zeros(100, dtype=torch.bfloat16)
    state = {"model": {"in": tied, "out": tied}, "optimizer_states": [{0: {"m": torch.zeros(100)}}]}
    torch.save({"state": state}, tmp_path / "c.pt", **options)
    found = read(str(tmp_path / "c.pt"), OPTIMIZER_KEY)
    assert (found["weights_bytes"], found["optimizer_bytes"], found["foreign_classes"]) == (200, 400, [])


def test_nothing_in_the_pickle_is_run(tmp_path):
    torch.save({"w": torch.zeros(4), "args": MakesAFolder(tmp_path / "made")}, tmp_path / "c.pt")
    assert read(str(tmp_path / "c.pt"), OPTIMIZER_KEY)["foreign_classes"] == ["posix.mkdir"]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("is_zipped", [True, False])
def test_a_damaged_file_gives_a_reason_and_never_a_crash(tmp_path, is_zipped):
    path, chance = tmp_path / "c.pt", random.Random(1)
    torch.save({"w": torch.zeros(4)}, path, _use_new_zipfile_serialization=is_zipped)
    whole, refusals = path.read_bytes(), 0
    for _ in range(500):
        at = chance.randrange(len(whole))
        path.write_bytes(chance.choice([whole[:at], whole[:at] + chance.randbytes(1) + whole[at + 1 :]]))
        try:
            read(str(path), OPTIMIZER_KEY)
        except ValueError:
            refusals += 1
    assert refusals > 100
