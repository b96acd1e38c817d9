"""The GPT-2 family. Parameters have the names and shapes that they are published with."""

from __future__ import annotations

from lazulite import nn
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.hub import Repository
from lazulite.models.language.attention import Window
from lazulite.models.language.model import LanguageModel
from lazulite.models.text.config import MOST_LAYERS, Config
from lazulite.models.text.layers import embedding, layer_norm
from lazulite.nn import functional as F
from lazulite.nn.parameter import UnshapedParameter

_APPROXIMATIONS = {"gelu_new": "tanh", "gelu_pytorch_tanh": "tanh", "gelu": "none"}


class GPT2(LanguageModel):
    def __init__(self, repository: Repository, config: Config) -> None:
        self.transformer = body = Body(config)
        attention = body.h[0].attn
        super().__init__(
            repository,
            config,
            tied=config.one_of("tie_word_embeddings", True, False),
            context_length=config.size("n_positions"),
            cache_shape=(len(body.h), attention.heads, attention.head_size),
        )

    @property
    def _table(self) -> nn.Embedding:
        return self.transformer.wte

    def _features(self, ids: Tensor, window: Window) -> Tensor:
        return self.transformer(ids, window)

    def _own_name(self, published: str) -> str | None:
        if published.endswith((".attn.bias", ".attn.masked_bias")):  # a causal mask
            return None
        whole = published.startswith(("transformer.", "lm_head."))
        return published if whole else f"transformer.{published}"


class Body(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, depth = config.size("n_embd"), config.size("n_layer", most=MOST_LAYERS)
        self.wte = embedding(config.size("vocab_size"), width)
        self.wpe = embedding(config.size("n_positions"), width)
        self.drop = nn.Dropout(config.probability("embd_pdrop", 0.1))
        self.h = nn.ModuleList(Block(config, width, index) for index in range(depth))
        self.ln_f = _norm(config, width)

    def forward(self, ids: Tensor, window: Window) -> Tensor:
        x = self.drop(self.wte(ids) + self.wpe(window.positions))
        for layer in self.h:
            x = layer(x, window)
        return self.ln_f(x)


class Block(nn.Module):
    def __init__(self, config: Config, width: int, index: int) -> None:
        super().__init__()
        self.ln_1, self.attn = _norm(config, width), Attention(config, width, index)
        self.ln_2, self.mlp = _norm(config, width), FeedForward(config, width)
        self.drop = nn.Dropout(config.probability("resid_pdrop", 0.1))

    def forward(self, x: Tensor, window: Window) -> Tensor:
        x = x + self.drop(self.attn(self.ln_1(x), window))
        return x + self.drop(self.mlp(self.ln_2(x)))


class Attention(nn.Module):
    def __init__(self, config: Config, width: int, index: int) -> None:
        super().__init__()
        config.one_of("scale_attn_weights", True)
        config.one_of("scale_attn_by_inverse_layer_idx", False)
        config.one_of("add_cross_attention", False)
        self.index, self.dropout = index, config.probability("attn_pdrop", 0.1)
        self.heads = config.divisor("n_head", of=width)
        self.head_size = width // self.heads
        self.c_attn, self.c_proj = Dense(width, 3 * width), Dense(width, width)

    def forward(self, x: Tensor, window: Window) -> Tensor:
        q, k, v = self.c_attn(x).chunk(3, dim=-1)
        dropout = self.dropout if self.training else 0
        return self.c_proj(window.attend(self.index, q, k, v, self.head_size, dropout))


class FeedForward(nn.Module):
    def __init__(self, config: Config, width: int) -> None:
        super().__init__()
        self.approximate = _APPROXIMATIONS[config.one_of("activation_function", *_APPROXIMATIONS)]
        inner = config.size("n_inner", 4 * width)
        self.c_fc, self.c_proj = Dense(width, inner), Dense(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate=self.approximate))


class Dense(nn.Module):
    """`nn.Linear` with its weight transposed, as GPT-2 stores it."""

    fan_in_fan_out = True

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight, self.bias = UnshapedParameter((inputs, outputs)), UnshapedParameter((outputs,))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


def _norm(config: Config, width: int) -> nn.LayerNorm:
    return layer_norm(width, config.positive("layer_norm_epsilon", 1e-5))
