"""OpenAI's embeddings, and a text classifier's `POST /predict`."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from lazulite.models import TextEncoder
from lazulite.serve.protocol import JSON_BYTES, Fields, Refusal, blaming_the_request, parsed, reply
from lazulite.serve.workers import Grouping

MOST_TEXTS = 2048
_TEXTS_AT_ONCE = 256  # a longer request goes in parts, so that others get a turn and it can stop


class Embeddings:
    most_bytes = JSON_BYTES

    def __init__(self, model: TextEncoder, name: str) -> None:
        self._model, self._name = model, name
        self._size = model.embed([]).shape[1]
        self._counting = asyncio.Lock()  # tokenizing a full body can take hundreds of megabytes
        self.worker = Grouping(_TEXTS_AT_ONCE)
        self.routes = {"/v1/embeddings": self.embed}
        if model.labels:
            self.routes["/predict"] = self.classify

    async def embed(self, request: Request) -> Response:
        fields = Fields(parsed(request.state.body))
        if (form := fields.get("encoding_format", str, "float")) not in ("float", "base64"):
            fields.refuse("encoding_format", '"float" or "base64"')
        if fields.get("dimensions", int, self._size) != self._size:
            fields.refuse("dimensions", f"{self._size} for this model")
        rows, tokens = await self._rows(request, fields, self._vectors)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}

        def written() -> Response:
            write: Any = np.ndarray.tolist if form == "float" else _base64
            data = [
                {"object": "embedding", "index": i, "embedding": write(row)}
                for i, row in enumerate(rows)
            ]
            return reply({"object": "list", "data": data, "model": self._name, "usage": usage})

        return await run_in_threadpool(written)

    async def classify(self, request: Request) -> Response:
        rows, _ = await self._rows(request, Fields(parsed(request.state.body)), self._classes)
        answers = [
            {
                "prediction": row[0].label,
                "probability": row[0].probability,
                "probabilities": {each.label: each.probability for each in row},
            }
            for row in rows
        ]
        return reply({"predictions": answers, "notes": []})

    async def _rows(
        self, request: Request, fields: Fields, function: Callable[..., Any]
    ) -> tuple[list[Any], int]:
        texts, rows = fields.texts("input", MOST_TEXTS), []
        async with self._counting:
            with blaming_the_request():
                counts = await run_in_threadpool(self._model.count_tokens, texts)
        if (longest := max(counts)) > (most := self._model.max_length):
            message = f"input {counts.index(longest)} is over this model's limit of {most} tokens."
            raise Refusal(400, message, "context_length_exceeded")
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            rows += await self.worker.answer(
                request, function, texts[start : start + _TEXTS_AT_ONCE]
            )
        return rows, sum(counts)

    def _vectors(self, requests: list[list[str]]) -> list[list[Any]]:
        return _together(self._model.embed, requests)

    def _classes(self, requests: list[list[str]]) -> list[list[Any]]:
        return _together(
            lambda texts: self._model.classify(texts, len(self._model.labels)), requests
        )


def _together(function: Callable[..., Any], requests: list[list[str]]) -> list[list[Any]]:
    rows = iter(function([text for texts in requests for text in texts]))
    return [list(islice(rows, len(texts))) for texts in requests]


def _base64(vector: np.ndarray) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()
