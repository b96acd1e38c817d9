"""The small language model of the two sampling jobs."""

from benchmarks.jobs.framework import F, lib, nn

WORDS, WIDTH, HEADS = 500, 128, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.between = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x, past):
        parts = self.qkv(self.before(x)).split(WIDTH, -1)
        q, k, v = (part.view(*x.shape[:2], HEADS, -1).transpose(1, 2) for part in parts)
        if past is not None:
            k, v = lib.cat([past[0], k], 2), lib.cat([past[1], v], 2)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=past is None)
        x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(self.between(x)), (k, v)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(256, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, words, cache=None):
        """Sample the next word. Also returns each block's keys and values."""
        start = cache[0][0].shape[2] if cache else 0
        x = self.words(words) + self.places(lib.arange(start, start + words.shape[1]))
        kept = []
        for block, past in zip(self.blocks, cache or [None] * 3, strict=True):
            x, pair = block(x, past)
            kept.append(pair)
        return lib.multinomial(self.head(self.norm(x[:, -1])).softmax(-1), 1), kept
