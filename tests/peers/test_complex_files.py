"""Complex tensors pass both ways through `.pt` files."""

import pytest
import torch

import lazulite as lz
from lazulite.compat import saving


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_tensors_are_read_and_written(dtype, tmp_path):
    z = torch.randn(3, 4, dtype=dtype)
    theirs = {
        "whole": z,
        "view": z.T[1:],
        "one": z[1, 1],
        "none": z[:0],
        "weight": torch.nn.Parameter(z),
    }
    torch.save(theirs, tmp_path / "theirs.pt")
    ours = lz.load(tmp_path / "theirs.pt")
    assert isinstance(ours["weight"], lz.nn.Parameter)
    saving.save(ours, tmp_path / "ours.pt")
    for name, again in torch.load(tmp_path / "ours.pt").items():
        assert ours[name].tolist() == again.tolist() == theirs[name].tolist()
        assert (again.dtype, again.requires_grad) == (dtype, name == "weight")
