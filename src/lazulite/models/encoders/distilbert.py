"""DistilBERT: BERT's arithmetic under other names, without token types."""

from __future__ import annotations

import lazulite as lz
from lazulite import nn
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.encoders.layers import ACTIVATIONS, Group, Stack, attend
from lazulite.models.encoders.model import Dense, TextEncoder
from lazulite.models.text.config import MOST_LAYERS, Config
from lazulite.models.text.layers import embedding, layer_norm, linear

_EPS = 1e-12


class DistilBert(TextEncoder):
    prefix, architecture = "distilbert", "DistilBert"

    def _build_body(self, config: Config) -> dict[str, nn.Module]:
        self.width, words = config.size("dim", 768), config.size("vocab_size")
        self.context_length = config.size("max_position_embeddings", 512)
        self.padding_token = config.index("pad_token_id", 0, below=words)
        embeddings = Group(
            word_embeddings=embedding(words, self.width, self.padding_token),
            position_embeddings=embedding(self.context_length, self.width),
            LayerNorm=layer_norm(self.width, _EPS),
            dropout=nn.Dropout(config.probability("dropout", 0.1)),
        )
        depth = config.size("n_layers", 6, most=MOST_LAYERS)
        layers = Stack(Block(config, self.width) for _ in range(depth))
        return {"embeddings": embeddings, "transformer": layers}

    def _build_head(self, config: Config, dense: Dense, classes: int) -> dict[str, nn.Module]:
        return {
            "pre_classifier": dense(self.width, self.width),
            "dropout": nn.Dropout(config.probability("seq_classif_dropout", 0.2)),
            "classifier": dense(self.width, classes),
        }

    def _encode(self, ids: Tensor, mask: Tensor | None, token_types: Tensor | None) -> Tensor:
        tables, positions = self._body.embeddings, lz.arange(ids.shape[1], device=ids.device)
        x = tables.word_embeddings(ids) + tables.position_embeddings(positions)
        return self._body.transformer(tables.dropout(tables.LayerNorm(x)), mask)

    def _head(self, first: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.pre_classifier(first).relu()))


class Block(nn.Module):
    def __init__(self, config: Config, width: int) -> None:
        super().__init__()
        inner = config.size("hidden_dim", 3072)
        self.head_size = width // config.divisor("n_heads", of=width, default=12)
        self.attention_dropout = config.probability("attention_dropout", 0.1)
        self.activation = ACTIVATIONS[config.one_of("activation", *ACTIVATIONS)]
        names = ("q_lin", "k_lin", "v_lin", "out_lin")
        self.attention = Group(**{name: linear(width, width, True) for name in names})
        self.sa_layer_norm = layer_norm(width, _EPS)
        self.ffn = Group(lin1=linear(width, inner, True), lin2=linear(inner, width, True))
        self.dropout = nn.Dropout(config.probability("dropout", 0.1))
        self.output_layer_norm = layer_norm(width, _EPS)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        own, dropout = self.attention, self.attention_dropout if self.training else 0
        mixed = attend(own.q_lin(x), own.k_lin(x), own.v_lin(x), mask, self.head_size, dropout)
        x = self.sa_layer_norm(own.out_lin(mixed) + x)
        update = self.ffn.lin2(self.activation(self.ffn.lin1(x)))
        return self.output_layer_norm(self.dropout(update) + x)
