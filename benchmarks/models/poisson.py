"""A physics-informed network for Poisson's equation, whose loss holds its second derivatives."""

import torch
from torch import nn

WIDTH, LAYERS = 128, 4


class Model(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        layers = [nn.Linear(2, WIDTH), nn.Tanh()]
        for _ in range(LAYERS - 1):
            layers += [nn.Linear(WIDTH, WIDTH), nn.Tanh()]
        self.field = nn.Sequential(*layers, nn.Linear(WIDTH, 1))

    def forward(self, points: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The labels are not used, as the equation is its own target."""
        x = points.detach().requires_grad_()
        u = self.field(x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        laplacian = sum(
            torch.autograd.grad(slope[:, i].sum(), x, create_graph=True)[0][:, i] for i in range(2)
        )
        source = points.sin().prod(1)
        return (laplacian + 2 * source).square().mean() + (u[:, 0] - source).square().mean()
