"""Choosing the next token from its logits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from lazulite.models.text.config import Config

_FILTERS = ("top_k", "top_p", "min_p")
_PUBLISHED = (*_FILTERS, "repetition_penalty", "no_repeat_ngram_size")
# Each setting's type, and its range as a test and in words.
_RANGES: dict[str, tuple[type, Any, str]] = {
    "temperature": (Real, lambda x: 0 <= x < math.inf, "a number from 0 up"),
    "top_k": (Integral, lambda x: x >= 0, "a whole number from 0 up"),
    "top_p": (Real, lambda x: 0 < x <= 1, "above 0 and at most 1"),
    "min_p": (Real, lambda x: 0 <= x <= 1, "a number from 0 to 1"),
    "repetition_penalty": (Real, lambda x: 1e-3 <= x <= 1e3, "a number from 0.001 to 1000"),
    "presence_penalty": (Real, lambda x: -2 <= x <= 2, "a number from -2 to 2"),
    "frequency_penalty": (Real, lambda x: -2 <= x <= 2, "a number from -2 to 2"),
    "no_repeat_ngram_size": (Integral, lambda x: x >= 0, "a whole number from 0 up"),
}


@dataclass(frozen=True)
class Sampler:
    """Draws from softmax(logits / temperature), or takes the best token at temperature 0.

    It keeps the `top_k` likeliest tokens, or all if that is 0; of those, the fewest that hold
    `top_p` of the probability; and of those, the ones at least `min_p` times as likely as the best.
    Tokens that tie with the last one kept are kept too. Penalties apply before all that.
    """

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    suppress_tokens: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name, (kind, allows, expected) in _RANGES.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, kind) or not allows(value):
                raise ValueError(f"{name} is {expected}, not {value!r:.40}.")

    @classmethod
    def published(cls, settings: Config) -> Sampler:
        """What a model asks for. As in transformers, `top_k` is 50 unless it says otherwise."""
        given = settings.values
        own = {"top_k": 50} | {name: given[name] for name in _PUBLISHED if name in given}
        own["temperature"] = given.get("temperature", 1.0) if given.get("do_sample") else 0.0
        suppressed = tuple(settings.tokens("suppress_tokens"))
        try:
            return cls(**own, suppress_tokens=suppressed)
        except ValueError as error:
            raise ValueError(f"{settings.origin}: {error}") from None

    def changed(self, **settings: Any) -> Sampler:
        """With the settings that are not None. A filter alone makes a greedy sampler draw."""
        if unknown := settings.keys() - _RANGES.keys():
            raise TypeError(f"generate: there is no option {min(unknown)!r}.")
        given = {name: value for name, value in settings.items() if value is not None}
        if given.keys() & _FILTERS:
            given.setdefault("temperature", self.temperature or 1.0)
        return replace(self, **given)

    def penalised(self, logits: np.ndarray, ids: Sequence[int], prompt_length: int) -> np.ndarray:
        """The logits of the token after `ids`, lowered for those that would repeat something."""
        logits = np.array(logits, np.float32)
        if (penalty := self.repetition_penalty) != 1:
            seen = np.unique(ids)
            logits[seen] *= np.where(logits[seen] < 0, penalty, 1 / penalty)
        if (self.presence_penalty or self.frequency_penalty) and len(ids) > prompt_length:
            said, counts = np.unique(ids[prompt_length:], return_counts=True)
            logits[said] -= self.presence_penalty + self.frequency_penalty * counts
        if 0 < (size := self.no_repeat_ngram_size) <= len(ids):
            runs = np.lib.stride_tricks.sliding_window_view(np.array(ids), size)
            logits[runs[(runs[:, :-1] == runs[-1, 1:]).all(1), -1]] = -np.inf
        logits[[token for token in self.suppress_tokens if 0 <= token < len(logits)]] = -np.inf
        return logits

    def choose(self, logits: np.ndarray, chance: float) -> int:
        """A token, for a `chance` that is uniform in [0, 1)."""
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise ValueError(f"generate: the model gave a logit of {logits[best]}.")
        if self.temperature == 0:
            return best
        tokens = np.arange(len(logits))
        if 0 < self.top_k < len(logits):
            tokens = np.flatnonzero(logits >= np.partition(logits, -self.top_k)[-self.top_k])
        with np.errstate(over="ignore"):
            odds = np.exp((logits[tokens] - logits[best]).astype(np.float64) / self.temperature)
        least = self.min_p
        if self.top_p < 1:
            ranked = np.sort(odds)[::-1]
            totals = ranked.cumsum()
            least = max(least, ranked[totals.searchsorted(self.top_p * totals[-1])])
        totals = np.where(odds < least, 0, odds).cumsum()
        return int(tokens[totals.searchsorted(chance * totals[-1], side="right")])
