"""Turning tokens into text as they come: in whole characters, and up to a stop text."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from lazulite.models.text.tokenizer import Tokenizer

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_LONGEST_CHARACTER = 4  # bytes, and so tokens


class TextStream:
    """The text of a generation. It continues the text of the ids `before`, if there are any."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str], before: Sequence[int]) -> None:
        self._decode, self.stops = tokenizer.decode, Stops(stops)
        # Decoding leaves out special tokens, but a stop text may name them.
        special = tokenizer.special_tokens.items()
        self._named = {i: text for i, text in special if any(text in stop for stop in stops)}
        # Some tokenizers drop the space that starts a text, so tokens are decoded after the last
        # few, which must start with a whole character.
        plain = [token for token in before if token not in tokenizer.special_tokens]
        tails = (plain[-count:] for count in range(1, _LONGEST_CHARACTER + 1))
        self._before = next((x for x in tails if _INCOMPLETE not in self._decode(x)), [])
        self._waiting: list[int] = []

    def add(self, token: int) -> str:
        """The text that is certain, now that this token has come."""
        if token in self._named:
            return self._release(self._decoded()) + self.stops.add(self._named[token], shown=False)
        self._waiting.append(token)
        text = self._decoded()
        return "" if text.endswith(_INCOMPLETE) else self._release(text)

    def close(self) -> str:
        """Whatever text was still held back."""
        return self._release(self._decoded()) + self.stops.close()

    def _decoded(self) -> str:
        return self._decode(self._before + self._waiting)[len(self._decode(self._before)) :]

    def _release(self, text: str) -> str:
        if text:
            self._before, self._waiting = self._waiting, []
        return self.stops.add(text)


class Stops:
    """Lets through the text before the first stop. What may be the start of one is held back."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._stops, self.reached = texts, False
        self._held = ""
        self._shown: list[bool] = []  # for each character held

    def add(self, piece: str, shown: bool = True) -> str:
        if self.reached:
            return ""
        self._held += piece
        self._shown += [shown] * len(piece)
        text, stops = self._held, self._stops
        if found := [(text.index(stop) + len(stop), -len(stop)) for stop in stops if stop in text]:
            self.reached = True
            return self._release(sum(min(found)))  # the first to end, however the text was cut up
        unsure = (i for i in range(len(text)) if any(stop.startswith(text[i:]) for stop in stops))
        return self._release(next(unsure, len(text)))

    def close(self) -> str:
        return "" if self.reached else self._release(len(self._held))

    def _release(self, count: int) -> str:
        text = "".join(compress(self._held[:count], self._shown))
        self._held, self._shown = self._held[count:], self._shown[count:]
        return text
