"""MobileNetV3-Small, on batches of 16 images of 128 by 128."""

from benchmarks.jobs.framework import F, integers, nn, normal, optim, update

# The filter's size, the inner and outer widths, the squeezed width, and the stride.
BLOCKS = [
    (3, 16, 16, 8, 2), (3, 72, 24, 0, 2), (3, 88, 24, 0, 1), (5, 96, 40, 24, 2),
    (5, 240, 40, 64, 1), (5, 240, 40, 64, 1), (5, 120, 48, 32, 1), (5, 144, 48, 40, 1),
    (5, 288, 96, 72, 2), (5, 576, 96, 144, 1), (5, 576, 96, 144, 1),
]  # fmt: skip


def unit(before, after, size=1, stride=1, groups=1):
    convolution = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return convolution, nn.BatchNorm2d(after)


class Gated(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x.mean((2, 3), keepdim=True))


class Residual(nn.Sequential):
    def forward(self, x):
        y = super().forward(x)
        return x + y if x.shape == y.shape else y


def job(rng):
    layers, width = [*unit(3, 16, 3, 2), nn.Hardswish()], 16
    for number, (size, inner, outer, squeezed, stride) in enumerate(BLOCKS):
        activation = nn.ReLU if number < 3 else nn.Hardswish
        block = [*unit(width, inner), activation()] if inner != width else []
        block += [*unit(inner, inner, size, stride, inner), activation()]
        if squeezed:
            down, up = nn.Conv2d(inner, squeezed, 1), nn.Conv2d(squeezed, inner, 1)
            block.append(Gated(down, nn.ReLU(), up, nn.Hardsigmoid()))
        layers.append(Residual(*block, *unit(inner, outer)))
        width = outer
    layers += [*unit(width, 576), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    layers += [nn.Linear(576, 1024), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(1024, 100)]
    model = nn.Sequential(*layers)
    optimizer = optim.RMSprop(model.parameters(), 1e-3)
    while True:
        scores = model(normal(rng, 16, 3, 128, 128))
        yield update(optimizer, F.cross_entropy(scores, integers(rng, 100, 16)))
