"""Continuing prompts, several at a time: each step reads the weights once for all of them."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lazulite.core import programs
from lazulite.models.language.cache import Cache
from lazulite.models.language.sampling import Sampler
from lazulite.models.language.streaming import TextStream

if TYPE_CHECKING:
    from lazulite.models.language.model import LanguageModel

BATCH_SIZE = 16
LONGEST_CHUNK = 256  # a prompt is read in chunks, which bounds its memory


class Generation:
    """One prompt on its way to an answer. It takes at most one token for each of the `chances`."""

    def __init__(
        self,
        prompt: list[int],
        chances: Sequence[float],
        sampler: Sampler,
        ends: Collection[int],
        text: TextStream | None,
    ) -> None:
        self.ids, self.prompt_length = prompt, len(prompt)
        self._chances, self._sampler, self._ends, self._text = chances, sampler, ends, text
        self.ending: Literal["stop", "length", "cancelled"] | None = None
        if not len(chances):
            self.ending = "length"
        self.cache: Cache | None = None  # to start from; alone in a batch, it goes on using it

    @property
    def count(self) -> int:
        """The tokens generated so far, including one that ended it."""
        return len(self.ids) - self.prompt_length

    def advance(self, logits: np.ndarray) -> list[Any]:
        """Choose the next token. The result has a piece of text or an id, if there is one yet."""
        logits = self._sampler.penalised(logits, self.ids, self.prompt_length)
        token = self._sampler.choose(logits, self._chances[self.count])
        self.ids.append(token)
        ended = token in self._ends
        if ended or self.count == len(self._chances):
            self.ending = "stop" if ended else "length"
        if self._text is None:
            return [] if ended else [token]
        piece = "" if ended else self._text.add(token)
        if self.ending:
            piece += self._text.close()
        if self._text.stops.reached:
            self.ending = "stop"
        return [piece] if piece else []


class Batch:
    """Generations that are decoded together. Between two steps, any may join or end.

    With `keeps_caches`, each that ends is left with a `cache` of its own tokens.
    """

    def __init__(self, model: LanguageModel, keeps_caches: bool = False) -> None:
        self._model, self._keeps_caches = model, keeps_caches
        self._reading: dict[Generation, Cache] = {}  # each reads its prompt alone, without padding
        self._decoding: list[Generation] = []  # one for each sequence of the cache
        self._cache: Cache | None = None

    def __len__(self) -> int:
        return len(self._reading) + len(self._decoding)

    def add(self, generation: Generation) -> None:
        if not generation.ending:
            cache, generation.cache = generation.cache or self._model.new_cache(), None
            # The last id is always read, since its logits are needed.
            cache.length = cache.shared(generation.ids[:-1])
            self._reading[generation] = cache

    def step(self) -> list[tuple[Generation, Any]]:
        """Decode a token for each generation, or read a chunk of its prompt. Give what is new."""
        # Entered for each step, so that the caller sees no change. Its structure will repeat.
        with self._model.inferring(), programs.always_compiling():
            ready = [*self._decode(), *self._read()]
        news = [(g, piece) for g, logits in ready if not g.ending for piece in g.advance(logits)]
        self._regroup([g for g, _ in ready if g in self._reading])
        return news

    def _decode(self) -> Iterable[tuple[Generation, np.ndarray]]:
        if self._cache is None:
            return []
        logits = self._model.extend(self._cache, [g.ids[-1:] for g in self._decoding])
        return zip(self._decoding, logits.float().numpy(), strict=True)

    def _read(self) -> Iterator[tuple[Generation, np.ndarray]]:
        for generation, cache in list(self._reading.items()):
            if generation.ending:
                del self._reading[generation]
                continue
            chunk = generation.ids[cache.length : cache.length + LONGEST_CHUNK]
            logits = self._model.extend(cache, [chunk], room=len(generation.ids))
            (row,) = logits.float().numpy()
            if cache.length == len(generation.ids):
                yield generation, row

    def _regroup(self, joining: list[Generation]) -> None:
        """Drop the sequences that have ended from the cache, and add those that are now read."""
        old = self._cache
        caches = {generation: self._reading.pop(generation) for generation in joining}
        if self._keeps_caches:
            for generation in filter(lambda generation: generation.ending, joining):
                generation.cache = caches[generation]
        joining = [generation for generation in joining if not generation.ending]
        staying = [row for row, g in enumerate(self._decoding) if not g.ending]
        if not joining and len(staying) == len(self._decoding):
            return
        parts = [(caches[generation], [0]) for generation in joining]
        if old is not None:
            for row, generation in enumerate(self._decoding):
                if generation.ending and self._keeps_caches:
                    generation.cache = self._gathered([(old, [row])])
            parts = [(old, staying), *parts] if staying else parts
        self._decoding = [self._decoding[row] for row in staying] + joining
        self._cache = self._gathered(parts) if parts else None

    def _gathered(self, parts: list[tuple[Cache, list[int]]]) -> Cache:
        if len(parts) == parts[0][0].batch_size == 1:
            return parts[0][0]
        longest = max(len(cache.tokens[row]) for cache, rows in parts for row in rows)
        return Cache.gathered(parts, self._model.room_for(longest + 1))


def run(model: LanguageModel, generations: Sequence[Generation]) -> Iterator[tuple[int, Any]]:
    """Each piece of text or id as it comes, after the index of its generation."""
    indices = {generation: index for index, generation in enumerate(generations)}
    waiting, batch = deque(generations), Batch(model)
    while waiting or len(batch):
        while waiting and len(batch) < BATCH_SIZE:
            batch.add(waiting.popleft())
        for generation, piece in batch.step():
            yield indices[generation], piece
