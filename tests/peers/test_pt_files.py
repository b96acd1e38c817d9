"""Files that the installed PyTorch writes, read without it."""

import io

import pytest
import torch

import lazulite as lz
from files.samples import described, everything


def reloaded(data, **options):
    file = io.BytesIO()
    torch.save(data, file, **options)
    file.seek(0)
    return lz.load(file)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_every_kind_of_data(zipped, protocol):
    data = everything(torch)
    data["views"][0].note = "an attribute"
    if not zipped:
        del data["types"][6]
    loaded = reloaded(data, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert described(loaded) == described(data)


def test_a_file_without_checksums():
    torch.serialization.set_crc32_options(False)
    try:
        assert reloaded(torch.ones(2)).tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("data", [torch.nn.Linear(1, 1), torch.eye(2).to_sparse()])
def test_models_and_sparse_tensors_are_refused(data, zipped):
    with pytest.raises(lz.files.FormatError, match="only tensors and plain data"):
        reloaded(data, _use_new_zipfile_serialization=zipped)


@pytest.mark.parametrize("kind", ["SGD", "AdamW", "NAdam", "ASGD", "Adadelta", "Adafactor"])
def test_training_goes_on_from_pytorchs_checkpoint(kind):
    def make(lib):
        model = lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.LayerNorm(2), lib.nn.Linear(2, 1))
        opt = getattr(lib.optim, kind)(model.parameters(), lr=0.01)
        return model, opt, lib.optim.lr_scheduler.MultiStepLR(opt, [2, 4])

    def train(lib, model, opt, schedule):
        for _ in range(3):
            opt.zero_grad()
            model(lib.eye(3)).square().sum().backward()
            opt.step()
            schedule.step()
        return model(lib.eye(3)).flatten().tolist()

    torch.manual_seed(0)
    theirs, ours = make(torch), make(lz)
    train(torch, *theirs)
    for part, state in zip(ours, reloaded([part.state_dict() for part in theirs]), strict=True):
        part.load_state_dict(state)
    assert train(lz, *ours) == pytest.approx(train(torch, *theirs), rel=1e-4)
