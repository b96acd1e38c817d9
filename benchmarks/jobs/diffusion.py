"""A diffusion model's U-Net, on batches of 8 images of 32 by 32."""

from benchmarks.jobs.framework import F, integers, lib, nn, normal, optim, update

WIDTHS = 32, 64, 128


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, after, 3, padding=1))
            for width in (before, after)
        )
        self.time, self.skip = nn.Linear(64, after), nn.Conv2d(before, after, 1)

    def forward(self, x, time):
        return self.second(self.first(x) + self.time(time)[:, :, None, None]) + self.skip(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(nn.Linear(64, 64), nn.SiLU())
        self.stem, self.head = nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 3, 3, padding=1)
        self.down = nn.ModuleList(map(Block, (32, *WIDTHS), WIDTHS))
        self.attention = nn.MultiheadAttention(128, 4, batch_first=True)
        self.up = nn.ModuleList(map(Block, (256, 192, 96), WIDTHS[::-1]))

    def forward(self, x, steps):
        angles = steps[:, None] * (lib.arange(32) * -0.29).exp()
        time, x, skips = self.time(lib.cat([angles.sin(), angles.cos()], 1)), self.stem(x), []
        for block in self.down:
            skips.append(block(x, time))
            x = F.avg_pool2d(skips[-1], 2)
        pixels = x.flatten(2).transpose(1, 2)
        x = x + self.attention(pixels, pixels, pixels)[0].transpose(1, 2).reshape(x.shape)
        for block in self.up:
            x = block(lib.cat([F.interpolate(x, scale_factor=2), skips.pop()], 1), time)
        return self.head(x)


def job(rng):
    model = UNet()
    optimizer = optim.Adam(model.parameters(), 2e-4)
    while True:
        images, noise = normal(rng, 8, 3, 32, 32), normal(rng, 8, 3, 32, 32)
        steps = integers(rng, 1000, 8)
        kept = (steps / 640).cos().view(-1, 1, 1, 1)
        noisy = kept * images + (1 - kept**2).sqrt() * noise
        yield update(optimizer, F.mse_loss(model(noisy, steps), noise))
