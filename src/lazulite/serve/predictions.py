"""`POST /predict` for the table and photo models that `lazulite train` makes."""

from __future__ import annotations

from functools import partial
from itertools import islice
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from lazulite.models import Predictor
from lazulite.serve.protocol import (
    IMAGE_BYTES,
    JSON_BYTES,
    Refusal,
    blaming_the_request,
    parsed,
    reply,
)
from lazulite.serve.workers import Grouping

MOST_RECORDS, MOST_CELLS = 10_000, 1_000_000
_IMAGES_AT_ONCE = 16
_MOST_PROBABILITIES = 100  # classes; with more, a reply has only the likeliest one's
# The values that have one reading, whatever else is in their column.
_UNAMBIGUOUS: dict[str, tuple[type, ...]] = {"number": (int, float), "text": (str,), "date": ()}


class Predictions:
    def __init__(self, model: Predictor) -> None:
        self._model, self._columns = model, model.columns
        self.most_bytes = JSON_BYTES if self._columns else IMAGE_BYTES
        self.worker = Grouping(MOST_RECORDS if self._columns else _IMAGES_AT_ONCE)
        self.routes = {"/predict": self.predict}

    async def predict(self, request: Request) -> Response:
        body = request.state.body
        if self._columns is None:
            if not body or body.lstrip().startswith((b"{", b"[", b'"', b"--")):
                message = "send the image's own bytes as the body, and not JSON or a form."
                raise Refusal(415, message)
            return reply(await self.worker.answer(request, self._answers, [body]))
        records, kinds = _records(parsed(body)), self._columns.items()
        # The reading of a date, or of a number in quotes, may depend on the others in its column.
        shares = all(
            type(x.get(name)) in _UNAMBIGUOUS.get(kind, ()) for x in records for name, kind in kinds
        )
        function = self._answers if shares else partial(self._answers)  # equal to no other job's
        return reply(await self.worker.answer(request, function, records))

    def _answers(self, requests: list[list[Any]]) -> list[dict[str, Any]]:
        data, classes = [x for items in requests for x in items], self._model.classes
        notes: list[str] = []
        every = classes is not None and len(classes) <= _MOST_PROBABILITIES
        with blaming_the_request():
            found = self._model.answers(data, probabilities=every, report=notes.append)
        if notes and len(requests) > 1:  # a note quotes its request's values
            return [self._answers([items])[0] for items in requests]
        columns = {name: array.tolist() for name, array in found.items()}
        if every:
            names = list(map(str, classes or ()))
            columns["probabilities"] = [
                dict(zip(names, x, strict=True)) for x in columns["probabilities"]
            ]
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return [{"predictions": list(islice(rows, len(x))), "notes": notes} for x in requests]


def _records(body: Any) -> list[dict[str, Any]]:
    """Only objects pass, because the predictor would take a text for the path of a file."""
    if isinstance(body, dict) and isinstance(body.get("records"), list):
        body = body["records"]
    records = body if isinstance(body, list) else [body]
    if not 1 <= len(records) <= MOST_RECORDS:
        raise Refusal(400, f"send 1 to {MOST_RECORDS:,} records, not {len(records):,}.")
    for index, record in enumerate(records):
        if not isinstance(record, dict):
            raise Refusal(400, f'record {index} must be an object, as in {{"column": value}}.')
        for name, value in record.items():
            if isinstance(value, list | dict):
                message = f"{name!r:.80} in record {index} must be a number, a text or null."
                raise Refusal(400, message)
    # The records become a table with a cell for each record and each name that any of them has.
    cells = len({name for record in records for name in record}) * len(records)
    if cells > MOST_CELLS:
        raise Refusal(400, f"the records make {cells:,} cells, over the limit of {MOST_CELLS:,}.")
    return records
