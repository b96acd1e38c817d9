"""A model behind HTTP, as `lazulite serve` runs it. This needs the `serve` extra."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lazulite.models import LanguageModel, Predictor, TextEncoder
from lazulite.serve.completions import Completions
from lazulite.serve.embeddings import Embeddings
from lazulite.serve.guards import Guards
from lazulite.serve.predictions import Predictions
from lazulite.serve.protocol import Limits, Refusal, reply


def application(
    model: LanguageModel | TextEncoder | Predictor,
    name: str,
    *,
    api_key: str | None = None,
    hosts: Collection[str] = (),
    limits: Limits | None = None,
) -> Any:
    """An ASGI application. `hosts` are the names it may be reached by, besides `localhost`."""
    limits = limits or Limits()
    service: Completions | Embeddings | Predictions
    if isinstance(model, LanguageModel):
        service = Completions(model, name, limits)
    else:
        service = Embeddings(model, name) if isinstance(model, TextEncoder) else Predictions(model)
    card = {"id": name, "object": "model", "created": 0, "owned_by": "lazulite"}

    async def models(request: Request) -> Response:
        if "name" not in request.path_params:
            return reply({"object": "list", "data": [card]})
        if request.path_params["name"] != name:
            raise Refusal(404, f"the only model here is {name}.")
        return reply(card)

    async def refused(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            offered = ", ".join(["GET /v1/models", *(f"POST {path}" for path in service.routes)])
            error = Refusal(error.status_code, f"this model's server offers only {offered}.")
        elif not isinstance(error, Refusal):
            error = Refusal(500, "the server failed on this request; its log has the cause.")
        return error.response()

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with service.worker:
            yield

    routes = [Route(path, handle, methods=["POST"]) for path, handle in service.routes.items()]
    routes += [Route("/v1/models", models), Route("/v1/models/{name:path}", models)]
    handlers: Any = dict.fromkeys((Refusal, HTTPException, Exception), refused)
    app = Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan)
    return Guards(app, api_key, hosts, limits.requests, service.most_bytes)
