"""A published model's settings, checked as they are read."""

from __future__ import annotations

import json
import math
from typing import Any, NoReturn

MOST_LAYERS = 1024

_FIRST: Any = object()


class Config:
    """The values in a JSON object. One that is missing, wrong or unsupported is refused by name."""

    def __init__(self, values: dict[str, Any], origin: str) -> None:
        self.values = {key: value for key, value in values.items() if value is not None}
        self.published, self.origin = values, origin

    def refuse(self, key: str, expected: str) -> NoReturn:
        given = f"{json.dumps(self.values[key]):.80}" if key in self.values else "missing"
        raise ValueError(f"{self.origin}: {key} is {given}, but lazulite supports {expected}.")

    def size(self, key: str, default: int | None = None, most: int = 2**31) -> int:
        value = self.values.get(key, default)
        if type(value) is not int or not 0 < value <= most:
            self.refuse(key, f"whole numbers from 1 to {most}")
        return value

    def index(self, key: str, default: int, below: int = 2**31) -> int:
        value = self.values.get(key, default)
        if type(value) is not int or not 0 <= value < below:
            self.refuse(key, f"whole numbers from 0 to {below - 1}")
        return value

    def divisor(self, key: str, of: int, default: int | None = None) -> int:
        value = self.size(key, default)
        if of % value:
            self.refuse(key, f"divisors of {of}")
        return value

    def positive(self, key: str, default: float | None = None) -> float:
        value = self.values.get(key, default)
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            self.refuse(key, "positive numbers")
        return float(value)

    def probability(self, key: str, default: float) -> float:
        value = self.values.get(key, default)
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            self.refuse(key, "numbers from 0 to 1")
        return float(value)

    def one_of(self, key: str, *choices: Any, default: Any = _FIRST) -> Any:
        """One of the choices, and by default the first."""
        value = self.values.get(key, choices[0] if default is _FIRST else default)
        if value not in choices:
            self.refuse(key, "only " + ", ".join(map(json.dumps, choices)))
        return value

    def tokens(self, key: str) -> list[int]:
        """An id or a list of them, as a list."""
        value = self.values.get(key, [])
        ids = value if isinstance(value, list) else [value]
        if not all(type(token) is int for token in ids):
            self.refuse(key, "token ids")
        return ids

    def texts(self, key: str) -> list[str]:
        """A text or a list of them, as a list."""
        value = self.values.get(key, [])
        texts = value if isinstance(value, list) else [value]
        if not all(isinstance(text, str) and text for text in texts):
            self.refuse(key, "texts that are not empty")
        return texts

    def part(self, key: str) -> Config:
        value = self.values.get(key, {})
        if not isinstance(value, dict):
            self.refuse(key, "objects")
        return Config(value, f"{key} in {self.origin}")
