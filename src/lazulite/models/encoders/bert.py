"""BERT, and RoBERTa, which differs from it in its positions and its head."""

from __future__ import annotations

from typing import Any

import lazulite as lz
from lazulite import nn
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.encoders.layers import ACTIVATIONS, Group, Stack, attend, new_dense
from lazulite.models.encoders.model import Dense, TextEncoder
from lazulite.models.text.config import MOST_LAYERS, Config
from lazulite.models.text.layers import embedding, layer_norm, linear
from lazulite.nn.parameter import UnshapedParameter


class Bert(TextEncoder):
    prefix, architecture = "bert", "Bert"
    classifier: Any

    def _build_body(self, config: Config) -> dict[str, nn.Module]:
        config.one_of("position_embedding_type", "absolute")
        config.one_of("is_decoder", False)
        self.width = width = config.size("hidden_size", 768)
        embeddings = Embeddings(config, width, counts_from_padding=self.prefix == "roberta")
        self.context_length, self.padding_token = embeddings.length, embeddings.padding
        depth = config.size("num_hidden_layers", 12, most=MOST_LAYERS)
        layers = Stack(Block(config, width) for _ in range(depth))
        pooler = Group(dense=linear(width, width, bias=True))
        return {"embeddings": embeddings, "encoder": layers, "pooler": pooler}

    def _build_head(self, config: Config, dense: Dense, classes: int) -> dict[str, nn.Module]:
        return {"dropout": _head_dropout(config), "classifier": dense(self.width, classes)}

    def _complete(self) -> None:
        """Only BERT's head reads the pooler, and many files lack it."""
        if isinstance(self._body.pooler.dense.weight, UnshapedParameter):
            del self._body.pooler
            if self.prefix == "bert" and self._new_head:
                self._body.pooler = Group(dense=new_dense(self._config, self.width, self.width))
                self.head_modules = (*self.head_modules, "pooler")
            elif self.prefix == "bert" and self.labels:
                raise self._misfit("bert.pooler.dense.weight: missing")

    def _encode(self, ids: Tensor, mask: Tensor | None, token_types: Tensor | None) -> Tensor:
        return self._body.encoder(self._body.embeddings(ids, token_types), mask)

    def _head(self, first: Tensor) -> Tensor:
        return self.classifier(self.dropout(self._body.pooler.dense(first).tanh()))


class Roberta(Bert):
    prefix, architecture = "roberta", "Roberta"

    def _build_head(self, config: Config, dense: Dense, classes: int) -> dict[str, nn.Module]:
        layers = {"dense": dense(self.width, self.width), "out_proj": dense(self.width, classes)}
        return {"classifier": Group(dropout=_head_dropout(config), **layers)}

    def _head(self, first: Tensor) -> Tensor:
        head = self.classifier
        return head.out_proj(head.dropout(head.dense(head.dropout(first)).tanh()))


class XLMRoberta(Roberta):
    architecture = "XLMRoberta"


class Embeddings(nn.Module):
    def __init__(self, config: Config, width: int, counts_from_padding: bool) -> None:
        super().__init__()
        words, places = config.size("vocab_size"), config.size("max_position_embeddings", 512)
        self.padding = config.index("pad_token_id", int(counts_from_padding), below=words)
        self.counts_from_padding = counts_from_padding
        self.length = places - self.padding - 1 if counts_from_padding else places
        unused = self.padding if counts_from_padding else None
        self.word_embeddings = embedding(words, width, self.padding)
        self.position_embeddings = embedding(places, width, unused)
        self.token_type_embeddings = embedding(config.size("type_vocab_size", 2), width)
        self.LayerNorm, self.dropout = _norm(config, width), _dropout(config)

    def forward(self, ids: Tensor, token_types: Tensor | None) -> Tensor:
        if self.counts_from_padding:
            real = (ids != self.padding).long()
            positions = real.cumsum(1) * real + self.padding
        else:
            positions = lz.arange(ids.shape[1], device=ids.device)
        types = self.token_type_embeddings(ids.new_zeros(1) if token_types is None else token_types)
        x = self.word_embeddings(ids) + types + self.position_embeddings(positions)
        return self.dropout(self.LayerNorm(x))


class Block(nn.Module):
    def __init__(self, config: Config, width: int) -> None:
        super().__init__()
        inner = config.size("intermediate_size", 3072)
        self.head_size = width // config.divisor("num_attention_heads", of=width, default=12)
        self.attention_dropout = config.probability("attention_probs_dropout_prob", 0.1)
        self.activation = ACTIVATIONS[config.one_of("hidden_act", *ACTIVATIONS)]
        projections = {name: linear(width, width, True) for name in ("query", "key", "value")}
        self.attention = Group()
        self.attention.self = Group(**projections)
        self.attention.output = Output(config, width, width)
        self.intermediate = Group(dense=linear(width, inner, True))
        self.output = Output(config, inner, width)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        own, dropout = self.attention.self, self.attention_dropout if self.training else 0
        mixed = attend(own.query(x), own.key(x), own.value(x), mask, self.head_size, dropout)
        x = self.attention.output(mixed, x)
        return self.output(self.activation(self.intermediate.dense(x)), x)


class Output(nn.Module):
    def __init__(self, config: Config, inputs: int, width: int) -> None:
        super().__init__()
        self.dense, self.dropout = linear(inputs, width, True), _dropout(config)
        self.LayerNorm = _norm(config, width)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(x)) + residual)


def _norm(config: Config, width: int) -> nn.LayerNorm:
    return layer_norm(width, config.positive("layer_norm_eps", 1e-12))


def _dropout(config: Config) -> nn.Dropout:
    return nn.Dropout(config.probability("hidden_dropout_prob", 0.1))


def _head_dropout(config: Config) -> nn.Dropout:
    return nn.Dropout(config.probability("classifier_dropout", _dropout(config).p))
