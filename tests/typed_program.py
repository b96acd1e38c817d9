"""A program for type checkers, which is never run. They must report just the lines marked wrong."""

from typing import assert_type

import lazulite as lz
from lazulite import Tensor, nn, optim
from lazulite.nn import functional as F


class Pair(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Linear(3)

    def forward(self, x: Tensor) -> tuple[Tensor, int]:
        return self.dense(x), 1


@lz.no_grad()
def width(x: Tensor) -> int:
    return x.size(-1)


def program() -> None:
    x = lz.randn(3)
    assert_type(x, Tensor)
    assert_type(x @ x, Tensor)
    assert_type(1 - x[None].T.exp() / 2, Tensor)
    assert_type(x > 0, Tensor)
    assert_type(x.softmax(0).to("cpu").float(), Tensor)
    assert_type(lz.add(x, 1, out=x).sum(axis=0), Tensor)
    assert_type(x.max(), Tensor)
    assert_type(lz.max(x, 0).indices, Tensor)
    assert_type(lz.where(x > 0), tuple[Tensor, ...])
    assert_type(x.size().numel(), int)
    assert_type(x.is_cuda, bool)
    assert_type([row for row in x if row], list[Tensor])
    assert_type({x: 1}, dict[Tensor, int])
    assert_type(width(x), int)
    assert_type(lz.special.erfc(x), Tensor)
    assert_type(F.conv2d(x, x, stride=2), Tensor)

    model = Pair()
    assert_type(model(x), tuple[Tensor, int])
    assert_type(model.eval().dense(x), Tensor)
    assert_type(model.dense.weight.mul_(2), Tensor)
    assert_type(nn.CrossEntropyLoss()(x, x), Tensor)
    assert_type(lz.data.Compose([]), lz.data.transforms.Compose)
    lz.fit, optim.AdamW(model, fused=True).step()
    x.data = x
    model.dense.weight += 1

    x.sofmax()  # wrong
    x.exp(2)  # wrong
    x.clamp_(least=0)  # wrong
    lz.rnadn(3)  # wrong
    lz.Callable  # noqa: B018  # wrong
    F.conv2d(x, x, strides=2)  # wrong
    model.dense(x).sofmax()  # wrong
    nn.Sequential()(x).sofmax()  # wrong
    model.desne(x)  # wrong
