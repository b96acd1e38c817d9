"""DenseNet-121, on batches of 8 images of 64 by 64."""

from benchmarks.jobs.framework import F, integers, lib, nn, normal, optim, update


def unit(before, after, size):
    convolution = nn.Conv2d(before, after, size, padding=size // 2, bias=False)
    return nn.BatchNorm2d(before), nn.ReLU(), convolution


class Growing(nn.Sequential):
    def forward(self, x):
        return lib.cat([x, super().forward(x)], 1)


def job(rng):
    layers, width = [nn.Conv2d(3, 64, 7, 2, 3), nn.BatchNorm2d(64), nn.ReLU()], 64
    layers.append(nn.MaxPool2d(3, 2, 1))
    for count in 6, 12, 24, 16:
        for _ in range(count):
            layers.append(Growing(*unit(width, 128, 1), *unit(128, 32, 3)))
            width += 32
        if count != 16:
            layers += [*unit(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
    layers += [nn.BatchNorm2d(width), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(width, 100))
    optimizer = optim.SGD(model.parameters(), 0.01, momentum=0.9)
    while True:
        scores = model(normal(rng, 8, 3, 64, 64))
        yield update(optimizer, F.cross_entropy(scores, integers(rng, 100, 8)))
