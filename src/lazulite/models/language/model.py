"""What every language model does: give logits, continue a prompt, and chat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import takewhile
from numbers import Integral
from typing import Any

import numpy as np

import lazulite as lz
from lazulite import nn
from lazulite.core import programs
from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.language.layers import SHORTEST_SPAN, Cache, Embedding, Window, bucket, linear
from lazulite.models.language.sampling import Sampler
from lazulite.models.language.text import Message, Tokenizer, until
from lazulite.nn.modes import evaluating, needs_evaluating
from lazulite.nn.parameter import pattern_of

SHORTEST_CHUNK, LONGEST_CHUNK = 16, 256  # a prompt is read in chunks, which bounds its memory

Stop = str | int | Sequence[str | int] | None


class ContextError(ValueError):
    """More tokens than a model can attend to."""


class LanguageModel(nn.Module):
    """A transformer that predicts each next token. `lz.models.language_model` loads one."""

    tokenizer: Tokenizer
    sampler: Sampler
    start_tokens: list[int]
    end_tokens: list[int]

    def __init__(
        self, table: Embedding, tied: bool, context_length: int, cache_shape: tuple[int, int, int]
    ) -> None:
        """`cache_shape` is the number of layers, of heads with keys, and of a head's features."""
        super().__init__()
        sizes: Any = pattern_of(table.weight)
        self.vocab_size, width = sizes
        self.context_length, self._cache_shape = context_length, cache_shape
        self.lm_head = linear(width, self.vocab_size)
        if tied:
            self.lm_head.weight = table.weight

    def features(self, ids: Tensor, window: Window) -> Tensor:
        """What `lm_head` reads, from (batch, length) to (batch, length, width)."""
        raise NotImplementedError

    def own_name(self, published: str) -> str | None:
        """The parameter that a file's array is for, or None if it is for none."""
        raise NotImplementedError

    def forward(self, ids: Any, cache: Cache | None = None) -> Tensor:
        """Logits (batch, length, vocab_size) for ids (batch, length), or both without the batch.

        With a cache from `new_cache`, the ids follow those that it holds, and are added to it.
        """
        ids = lz.as_tensor(ids, device=self.lm_head.weight.device)
        if ids.ndim not in (1, 2) or 0 in ids.shape:
            raise ShapeError(
                f"language model: ids are (batch, length) or (length,), not {ids.shape}."
            )
        if ids.ndim == 1:
            return self.lm_head(self._read(ids[None], cache)[0])
        return self.lm_head(self._read(ids, cache))

    def new_cache(self, capacity: int, batch_size: int = 1) -> Cache:
        """An empty cache with room for `capacity` tokens in each sequence."""
        if capacity < 1 or batch_size < 1:
            raise ValueError(f"new_cache: sizes start at 1, unlike {capacity} and {batch_size}.")
        self._check_length(capacity)
        layers, heads, size = self._cache_shape
        return Cache(layers, (batch_size, heads, capacity, size), self.lm_head.weight)

    def next_logits(self, ids: Sequence[int], cache: Cache) -> Tensor:
        """Add some ids to a cache of one sequence, and give the logits of the token after them."""
        if not len(ids):
            raise ValueError("next_logits: needs at least one id.")
        # The interpreter, which takes work that is new, would make wide copies of the weights.
        with lz.no_grad(), programs.always_compiling():
            for start in range(0, len(ids), LONGEST_CHUNK):
                chunk = list(ids[start : start + LONGEST_CHUNK])
                size = 1 if len(chunk) == 1 else bucket(len(chunk), SHORTEST_CHUNK)
                padding = [0] * (min(size, cache.capacity - cache.length) - len(chunk))
                padded = lz.tensor(np.array([chunk + padding]), device=self.lm_head.weight.device)
                features = self._read(padded, cache)
                cache.length -= len(padding)  # later tokens will take its places
            logits = self.lm_head(features[0, len(chunk) - 1])
            lz.sync()
        return logits

    def generate(
        self,
        prompt: str | Sequence[int],
        max_new_tokens: int = 256,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: Stop = None,
        stream: bool = False,
    ) -> Any:
        """The text that follows a text, or the ids that follow a list of ids.

        Temperature 0 is greedy; settings left out are those that the model was published with.
        It ends before the model's end token or any text in `stop`, or when the context is full.
        Ids in `stop` replace the end token, and `stop=[]` ignores it. With `stream`, the result
        is an iterator over pieces of text, or over ids.
        """
        sampler = self.sampler.changed(temperature, top_k, top_p)
        ends, texts = self._stops(stop)
        if isinstance(prompt, str):
            ids = self._encoded(prompt, add_special_tokens=True) or self.start_tokens
            tokens = self._continuation(ids, max_new_tokens, sampler, ends)
            pieces = until(self.tokenizer.pieces(tokens, continues=bool(prompt)), texts)
            return pieces if stream else "".join(pieces)
        if texts:
            raise ValueError("generate: with a prompt of ids, stop holds ids too, and not text.")
        tokens = self._continuation(prompt, max_new_tokens, sampler, ends)
        return tokens if stream else list(tokens)

    def chat(
        self,
        messages: str | Sequence[Message],
        max_new_tokens: int = 256,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: Stop = None,
        stream: bool = False,
    ) -> Any:
        """The reply to a question, or to a list of `{"role": ..., "content": ...}`.

        The options are those of `generate`.
        """
        sampler = self.sampler.changed(temperature, top_k, top_p)
        ends, texts = self._stops(stop)
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        ids = self._encoded(self.tokenizer.conversation(messages), add_special_tokens=False)
        tokens = self._continuation(ids, max_new_tokens, sampler, ends)
        pieces = until(self.tokenizer.pieces(tokens, continues=False), texts)
        return pieces if stream else "".join(pieces)

    def _read(self, ids: Tensor, cache: Cache | None) -> Tensor:
        window = Window(ids, cache)
        self._check_length(window.end)
        if cache and (window.end > cache.capacity or len(ids) != cache.batch_size):
            raise ShapeError(
                f"language model: ids {ids.shape} do not fit a cache for a batch of"
                f" {cache.batch_size}, which holds {cache.length} of {cache.capacity} tokens."
            )
        features = self.features(ids, window)
        if cache:
            cache.length = window.end
        return features

    def _check_length(self, length: int, unit: str = "tokens", most_in_a_token: int = 1) -> None:
        if length > self.context_length * most_in_a_token:
            raise ContextError(
                f"{length:,} {unit} are past the model's context length,"
                f" which is {self.context_length:,} tokens."
            )

    def _encoded(self, text: str, add_special_tokens: bool) -> list[int]:
        if len(text) > self.context_length:  # refuse a huge text without tokenizing it
            self._check_length(len(text), "characters", self.tokenizer.longest_token)
        return self.tokenizer.encode(text, add_special_tokens)

    def _checked(self, name: str, ids: Any) -> list[int]:
        for token in ids:
            if not isinstance(token, Integral) or not 0 <= int(token) < self.vocab_size:
                raise ValueError(
                    f"generate: {token!r:.40} in {name} is not a token id"
                    f" from 0 to {self.vocab_size - 1}."
                )
        return list(map(int, ids))

    def _stops(self, stop: Stop) -> tuple[list[int], list[str]]:
        """The ids and the texts that end a generation."""
        if stop is None:
            return self.end_tokens, []
        stops = [stop] if isinstance(stop, str | int | np.integer) else list(stop)
        texts = [x for x in stops if isinstance(x, str)]
        if "" in texts:
            raise ValueError("generate: an empty text in stop would end it at once.")
        ids = self._checked("stop", [x for x in stops if not isinstance(x, str)])
        return self.end_tokens if texts and not ids else ids, texts

    def _continuation(self, prompt: Any, most: int, sampler: Sampler, ends: Any) -> Iterator[int]:
        """Check the arguments and draw the random numbers now, and the tokens when asked for."""
        self._check_length(len(prompt))
        ids = self._checked("the prompt", prompt.tolist() if hasattr(prompt, "tolist") else prompt)
        if not ids:
            raise ValueError("generate: the prompt is empty.")
        if not isinstance(most, Integral) or most < 0:
            raise ValueError(f"max_new_tokens is a whole number from 0 up, not {most!r}.")
        count = min(most, self.context_length - len(ids) + 1)  # the last token is never read
        chances = lz.rand(count).tolist() if sampler.temperature else [0.0] * count
        return takewhile(lambda token: token not in ends, self._tokens(ids, sampler, chances))

    def _tokens(self, ids: list[int], sampler: Sampler, chances: list[float]) -> Iterator[int]:
        room = bucket(len(ids) + len(chances) - 1, SHORTEST_SPAN)
        cache = self.new_cache(min(room, self.context_length))
        mode = evaluating if needs_evaluating(self) else nullcontext  # switching walks every module
        for chance in chances:
            with mode(self):  # for each token, so that the caller's code between two sees no change
                logits = self.next_logits(ids, cache)
            ids = [sampler.choose(logits.numpy(), chance)]
            yield ids[0]
