"""A convolutional network on batches of images, each batch with its own height and width."""

from benchmarks.jobs.framework import F, between, integers, nn, normal, optim, seeded, update


def block(before, after, stride):
    return nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()


def job(rng):
    layers = [*block(3, 16, 1), nn.MaxPool2d(2), *block(16, 32, 1), *block(32, 64, 2)]
    layers += [*block(64, 64, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    model = seeded(nn.Sequential(*layers), rng)
    optimizer = optim.SGD(model.parameters(), 0.01, momentum=0.9)
    while True:
        images = normal(rng, 4, 3, between(rng, 32, 96), between(rng, 32, 96))
        yield update(optimizer, F.cross_entropy(model(images), integers(rng, 10, 4)))
