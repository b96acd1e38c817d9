"""The Llama family. Parameters have the names and shapes that they are published with."""

from __future__ import annotations

import math

import numpy as np

import lazulite as lz
from lazulite import nn
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.language.config import MOST_LAYERS, Config
from lazulite.models.language.layers import Embedding, Window, awaiting, linear
from lazulite.models.language.model import LanguageModel
from lazulite.nn import functional as F

Turn = tuple[Tensor, Tensor]  # the cosine and sine of each position's angles


class Llama(LanguageModel):
    def __init__(self, config: Config) -> None:
        self.model = body = Body(config)
        attention = body.layers[0].self_attn
        super().__init__(
            body.embed_tokens,
            tied=config.one_of("tie_word_embeddings", False, True),
            context_length=config.size("max_position_embeddings", 2048),
            cache_shape=(len(body.layers), attention.key_heads, attention.head_size),
        )

    def features(self, ids: Tensor, window: Window) -> Tensor:
        return self.model(ids, window)

    def own_name(self, published: str) -> str | None:
        return None if published.endswith("rotary_emb.inv_freq") else published


class Body(nn.Module):
    frequencies: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, depth = (
            config.size("hidden_size"),
            config.size("num_hidden_layers", most=MOST_LAYERS),
        )
        self.embed_tokens = Embedding(config.size("vocab_size"), width)
        self.layers = nn.ModuleList(Block(config, width, index) for index in range(depth))
        self.norm = _norm(config, width)
        frequencies = _frequencies(config, self.layers[0].self_attn.head_size)
        self.register_buffer("frequencies", lz.tensor(frequencies), persistent=False)

    def forward(self, ids: Tensor, window: Window) -> Tensor:
        x, turn = self.embed_tokens(ids), _turn(window.positions, self.frequencies)
        for layer in window.through(self.layers):
            x = layer(x, window, turn)
        return self.norm(x)


class Block(nn.Module):
    def __init__(self, config: Config, width: int, index: int) -> None:
        super().__init__()
        self.self_attn = Attention(config, width, index)
        self.mlp = FeedForward(config, width)
        self.input_layernorm = _norm(config, width)
        self.post_attention_layernorm = _norm(config, width)

    def forward(self, x: Tensor, window: Window, turn: Turn) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), window, turn)
        return x + self.mlp(self.post_attention_layernorm(x))


class Attention(nn.Module):
    def __init__(self, config: Config, width: int, index: int) -> None:
        super().__init__()
        heads, bias = (
            config.size("num_attention_heads"),
            config.one_of("attention_bias", False, True),
        )
        self.index, self.dropout = index, config.probability("attention_dropout", 0)
        self.key_heads = config.divisor("num_key_value_heads", of=heads, default=heads)
        self.head_size = size = config.size("head_dim", width // heads, most=2**16)
        if size % 2:
            config.refuse("head_dim", f"even sizes of a head, and not {size}")
        self.q_proj = linear(width, heads * size, bias)
        self.k_proj = linear(width, self.key_heads * size, bias)
        self.v_proj = linear(width, self.key_heads * size, bias)
        self.o_proj = linear(heads * size, width, bias)

    def forward(self, x: Tensor, window: Window, turn: Turn) -> Tensor:
        (q, k), v = _rotary(self.q_proj(x), self.k_proj(x), *turn), self.v_proj(x)
        dropout = self.dropout if self.training else 0
        return self.o_proj(window.attend(self.index, q, k, v, self.head_size, dropout))


class FeedForward(nn.Module):
    def __init__(self, config: Config, width: int) -> None:
        super().__init__()
        config.one_of("hidden_act", "silu", "swish")
        inner, bias = config.size("intermediate_size"), config.one_of("mlp_bias", False, True)
        self.gate_proj = linear(width, inner, bias)
        self.up_proj = linear(width, inner, bias)
        self.down_proj = linear(inner, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(_gated(self.gate_proj(x), self.up_proj(x)))


@composite
def _gated(gate: Tensor, x: Tensor) -> Tensor:
    return F.silu(gate) * x


def _norm(config: Config, width: int) -> nn.RMSNorm:
    return awaiting(nn.RMSNorm(eps=config.positive("rms_norm_eps", 1e-6)), width)


def _frequencies(config: Config, size: int) -> np.ndarray:
    """The angle by which each pair of a head's features turns from one position to the next."""
    rope = config.part("rope_scaling" if "rope_scaling" in config.values else "rope_parameters")
    config.one_of("rope_interleaved", False)
    for settings in (config, rope):
        settings.one_of("partial_rotary_factor", 1)
    base = rope.positive("rope_theta", config.positive("rope_theta", 10_000))
    frequencies = 1 / base ** (np.arange(0, size, 2, dtype=np.float32) / size)

    named_by = "rope_type" if "rope_type" in rope.values else "type"
    kind = rope.one_of(named_by, "default", "linear", "llama3")
    if kind == "default":
        return frequencies
    slowed = frequencies / rope.positive("factor")
    if kind == "linear":
        return slowed
    # Llama 3 slows the pairs that turn only a few times within the context it was trained on.
    low, high = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
    if high <= low:
        rope.refuse("high_freq_factor", "numbers above low_freq_factor")
    turns = frequencies * rope.size("original_max_position_embeddings") / (2 * math.pi)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return kept * frequencies + (1 - kept) * slowed


@composite
def _turn(positions: Tensor, frequencies: Tensor) -> Turn:
    """As (length, 1, 2, size / 2), to fit the two halves of each head."""
    angles = positions.reshape(-1, 1, 1, 1) * lz.stack([-frequencies, frequencies])
    return angles.cos(), angles.sin()


@composite
def _rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return _rotated(q, cos, sin), _rotated(k, cos, sin)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary embedding. Feature i of a head's first half is paired with that of its second."""
    halves = x.unflatten(-1, (-1, *cos.shape[-2:]))
    return (halves * cos + halves.flip(-2) * sin).flatten(-3)
