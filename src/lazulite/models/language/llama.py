"""Llama, and Mistral, Qwen2 and Qwen3, which differ from it only in their attention."""

from __future__ import annotations

import math

import numpy as np

import lazulite as lz
from lazulite import nn
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.hub import Repository
from lazulite.models.language.attention import Rotation, Window
from lazulite.models.language.model import LanguageModel
from lazulite.models.text.config import MOST_LAYERS, Config
from lazulite.models.text.layers import awaiting, embedding, linear
from lazulite.nn import functional as F

# What each family means when its config.json leaves a setting out.
_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096}
VARIANTS: dict[str, dict[str, int]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 2**17, "num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
}


class Llama(LanguageModel):
    def __init__(self, repository: Repository, config: Config) -> None:
        config = Config(VARIANTS[config.values["model_type"]] | config.published, config.origin)
        self.model = body = Body(config)
        attention = body.layers[0].self_attn
        super().__init__(
            repository,
            config,
            tied=config.one_of("tie_word_embeddings", False, True),
            context_length=config.size("max_position_embeddings"),
            cache_shape=(len(body.layers), attention.key_heads, attention.head_size),
        )

    @property
    def _table(self) -> nn.Embedding:
        return self.model.embed_tokens

    def _features(self, ids: Tensor, window: Window) -> Tensor:
        return self.model(ids, window)

    def _own_name(self, published: str) -> str | None:
        if published.endswith("rotary_emb.inv_freq"):
            return None
        return published if published.startswith(("model.", "lm_head.")) else f"model.{published}"


class Body(nn.Module):
    frequencies: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, depth = (
            config.size("hidden_size"),
            config.size("num_hidden_layers", most=MOST_LAYERS),
        )
        self.embed_tokens = embedding(config.size("vocab_size"), width)
        self.layers = nn.ModuleList(Block(config, width, index) for index in range(depth))
        self.norm = _norm(config, width)
        frequencies = _frequencies(config, self.layers[0].self_attn.head_size)
        self.register_buffer("frequencies", lz.tensor(frequencies), persistent=False)

    def forward(self, ids: Tensor, window: Window) -> Tensor:
        x, rotation = self.embed_tokens(ids), _rotation(window.positions, self.frequencies)
        for layer in self.layers:
            x = layer(x, window, rotation)
        return self.norm(x)


class Block(nn.Module):
    def __init__(self, config: Config, width: int, index: int) -> None:
        super().__init__()
        self.self_attn = Attention(config, width, index)
        self.mlp = FeedForward(config, width)
        self.input_layernorm = _norm(config, width)
        self.post_attention_layernorm = _norm(config, width)

    def forward(self, x: Tensor, window: Window, rotation: Rotation) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), window, rotation)
        return x + self.mlp(self.post_attention_layernorm(x))


class Attention(nn.Module):
    def __init__(self, config: Config, width: int, index: int) -> None:
        super().__init__()
        family, heads = config.values["model_type"], config.size("num_attention_heads")
        optional = family in ("llama", "qwen3") and config.one_of("attention_bias", False, True)
        bias = optional or family == "qwen2"
        self.reach = _sliding_window(config, index)
        self.index, self.dropout = index, config.probability("attention_dropout", 0)
        self.key_heads = config.divisor("num_key_value_heads", of=heads, default=heads)
        self.head_size = size = config.size("head_dim", width // heads, most=2**16)
        if size % 2:
            config.refuse("head_dim", f"even sizes of a head, and not {size}")
        self.q_proj = linear(width, heads * size, bias)
        self.k_proj = linear(width, self.key_heads * size, bias)
        self.v_proj = linear(width, self.key_heads * size, bias)
        self.o_proj = linear(heads * size, width, optional)
        self.q_norm = _norm(config, size) if family == "qwen3" else None
        self.k_norm = _norm(config, size) if family == "qwen3" else None

    def forward(self, x: Tensor, window: Window, rotation: Rotation) -> Tensor:
        q, k, v, size = self.q_proj(x), self.k_proj(x), self.v_proj(x), self.head_size
        if self.q_norm and self.k_norm:
            q = self.q_norm(q.unflatten(-1, (-1, size))).flatten(-2)
            k = self.k_norm(k.unflatten(-1, (-1, size))).flatten(-2)
        dropout = self.dropout if self.training else 0
        return self.o_proj(window.attend(self.index, q, k, v, size, dropout, self.reach, rotation))


def _sliding_window(config: Config, layer: int) -> int | None:
    """How many tokens a token sees in this layer, or None for all."""
    family = config.values["model_type"]
    if family == "llama" or "sliding_window" not in config.values:
        return None
    if family != "mistral":
        slides = layer >= config.index("max_window_layers", 28)
        if kinds := config.texts("layer_types"):
            slides = kinds[layer : layer + 1] == ["sliding_attention"]
        if not (slides and config.one_of("use_sliding_window", False, True)):
            return None
    return config.size("sliding_window")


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
def _rotation(positions: Tensor, frequencies: Tensor) -> Rotation:
    """As (batch, length, 1, 2, size / 2), to fit the two halves of each head."""
    angles = positions[..., None, None, None] * lz.stack([-frequencies, frequencies])
    return angles.cos(), angles.sin()
