"""The server's limits, and reading requests and writing replies as OpenAI's API does."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from starlette.responses import Response

JSON_BYTES, IMAGE_BYTES = 4_000_000, 32_000_000

_KINDS = {
    bool: "true or false", int: "a whole number", float: "a number", str: "a text", list: "a list",
    dict: "an object",
}  # fmt: skip


@dataclass(frozen=True)
class Limits:
    requests: int = 64  # that are running or waiting
    batch: int = 8  # generations that are decoded together
    context: int = 4096  # tokens in a prompt and its reply


class Refusal(Exception):
    """A reply that says why a request was not served."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def response(self) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
        return reply(self.body, self.status, headers.get(self.status))


def reply(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body, allow_nan=False), status, headers, "application/json")


@contextmanager
def blaming_the_request() -> Iterator[None]:
    """The library raises `ValueError` for bad input, with a message that is fit for a client."""
    try:
        yield
    except ValueError as error:
        raise Refusal(400, f"{error!s:.1000}") from None


def parsed(body: bytes) -> Any:
    try:
        return json.loads(body, parse_constant=_not_a_number)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the body is not valid JSON: {error!s:.200}.") from None


def _not_a_number(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number there; write null for a missing one")


class Fields:
    """A request's JSON object. A field that is null counts as left out."""

    def __init__(self, values: Any, name: str = "the body") -> None:
        if not isinstance(values, dict):
            raise Refusal(400, f"{name} must be a JSON object.")
        self.values = {key: value for key, value in values.items() if value is not None}

    def refuse(self, key: str, expected: str) -> NoReturn:
        given = f"{json.dumps(self.values[key]):.80}" if key in self.values else "missing"
        raise Refusal(400, f"{key} is {given}, but must be {expected}.")

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        if (value := self.values.get(key)) is None:
            return default
        if kind is float and type(value) is int and abs(value) < 2**53:
            return float(value)
        if type(value) is not kind:
            self.refuse(key, _KINDS[kind])
        return value

    def count(self, key: str, default: int, most: int | None = None) -> int:
        if not 1 <= (value := self.get(key, int, default)) <= (most or value):
            self.refuse(key, f"from 1 to {most:,}" if most else "at least 1")
        return value

    def texts(self, key: str, most: int) -> list[str]:
        """A text or a list of them, as a list."""
        value = self.values.get(key)
        texts: list[Any] = value if isinstance(value, list) else [value]
        if not 1 <= len(texts) <= most or not all(isinstance(text, str) for text in texts):
            self.refuse(key, f"a text, or a list of 1 to {most:,} texts")
        return texts

    def unsupported(self, **harmless: Any) -> None:
        """Refuse these fields, unless they are empty or have the value that changes nothing."""
        for key, neutral in harmless.items():
            if (value := self.values.get(key)) and value != neutral:
                raise Refusal(
                    400, f"{key} is not supported by this server.", "unsupported_parameter"
                )
