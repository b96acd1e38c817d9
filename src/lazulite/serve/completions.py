"""OpenAI's completions and chat completions."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from lazulite.models import LanguageModel
from lazulite.models.language import ContextError
from lazulite.models.language.generation import Generation
from lazulite.serve.protocol import (
    JSON_BYTES,
    Fields,
    Limits,
    Refusal,
    blaming_the_request,
    parsed,
    reply,
)
from lazulite.serve.workers import Generating, Mailbox

MOST_CHOICES, MOST_MESSAGES, MOST_STOPS, LONGEST_STOP = 16, 2048, 16, 256

_SAMPLING = dict.fromkeys(("temperature", "top_p", "min_p", "repetition_penalty"), float)
_SAMPLING |= {"presence_penalty": float, "frequency_penalty": float}
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
# Fields that would change a reply, each with the value at which it does not.
_UNSUPPORTED: dict[str, Any] = {"response_format": {"type": "text"}, "modalities": ["text"]}
_UNSUPPORTED |= {"best_of": 1, **dict.fromkeys(("tools", "functions", "echo", "suffix"))}
_UNSUPPORTED |= dict.fromkeys(("logprobs", "top_logprobs", "logit_bias"))


class Completions:
    most_bytes = JSON_BYTES

    def __init__(self, model: LanguageModel, name: str, limits: Limits) -> None:
        model.context_length = min(model.context_length, limits.context)
        _ = model.tokenizer.longest_token  # a tokenizer that cannot be read fails at the start
        self._model, self._name = model, name
        self.worker = Generating(model, limits.batch)
        self.routes = {"/v1/chat/completions": self.chat, "/v1/completions": self.complete}

    async def chat(self, request: Request) -> Response:
        return await self._answer(request, ChatReply, self._chat_prompts)

    async def complete(self, request: Request) -> Response:
        return await self._answer(request, Reply, _prompts)

    async def _answer(self, request: Request, kind: type[Reply], prompts: Any) -> Response:
        fields = Fields(parsed(request.state.body))
        fields.unsupported(**_UNSUPPORTED)
        stream = fields.get("stream", bool)
        usage = Fields(fields.get("stream_options", dict, {})).get("include_usage", bool)
        generations = await run_in_threadpool(self._start, fields, prompts, kind is ChatReply)
        answer = kind(self._name, generations, fields.count("n", 1), Mailbox(request))
        for generation in generations:
            self.worker.submit(generation, answer.mailbox)
        if not stream:
            return reply(await answer.whole())
        headers = {"Cache-Control": "no-cache"}
        return StreamingResponse(answer.events(usage), 200, headers, "text/event-stream")

    def _chat_prompts(self, fields: Fields) -> list[list[int]]:
        messages = fields.get("messages", list, [])
        if not 1 <= len(messages) <= MOST_MESSAGES:
            fields.refuse("messages", f"a list of 1 to {MOST_MESSAGES:,} messages")
        variables = fields.get("chat_template_kwargs", dict, {})
        reserved = variables.keys() & {"messages", "add_generation_prompt"}
        if reserved or not all(isinstance(value, bool) for value in variables.values()):
            fields.refuse("chat_template_kwargs", 'switches, such as {"enable_thinking": false}')
        return [self._model.chat_prompt(list(map(_message, messages)), variables)]

    def _start(
        self, fields: Fields, prompts_in: Callable[..., Any], chat: bool
    ) -> list[Generation]:
        options = {name: fields.get(name, kind) for name, kind in _SAMPLING.items()}
        options |= {"top_k": fields.get("top_k", int), "stop": _stops(fields)}
        most = fields.count("max_completion_tokens", fields.count("max_tokens", 2**31))
        seed, repeats = fields.get("seed", int), fields.count("n", 1, MOST_CHOICES)
        options["rng"] = np.random.default_rng(None if seed is None else seed % 2**64)
        with blaming_the_request():
            try:
                prompts = prompts_in(fields)
                if len(prompts) * repeats > MOST_CHOICES:
                    raise ValueError(f"prompts times n must be at most {MOST_CHOICES}.")
                return [
                    self._model.start(prompt, most, text="reply" if chat else "sequel", **options)
                    for prompt in prompts
                    for _ in range(repeats)
                ]
            except ContextError as error:
                message = f"the prompt is too long: {error}"
                raise Refusal(400, message, "context_length_exceeded") from None


def _prompts(fields: Fields) -> list[Any]:
    prompt = fields.values.get("prompt")
    if isinstance(prompt, list) and prompt:
        if type(prompt[0]) is int:
            return [prompt]
        if all(isinstance(each, list) for each in prompt):
            return prompt
    return fields.texts("prompt", MOST_CHOICES)


def _message(values: Any) -> dict[str, str]:
    fields = Fields(values, "each message")
    fields.unsupported(tool_calls=None, function_call=None)
    if (role := fields.get("role", str)) not in _ROLES:
        fields.refuse("role", f"one of {', '.join(_ROLES)}")
    content = fields.values.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    texts = [x.get("text") if isinstance(x, dict) and x.get("type") == "text" else 0 for x in parts]
    if not all(isinstance(text, str) for text in texts):
        fields.refuse("content", 'a text, or a list of parts of the type "text"')
    return {"role": _ROLES[role], "content": "\n".join(map(str, texts))}


def _stops(fields: Fields) -> list[str] | None:
    if fields.values.get("stop", []) == []:
        return None
    stops = fields.texts("stop", MOST_STOPS)
    if not all(0 < len(stop) <= LONGEST_STOP for stop in stops):
        fields.refuse("stop", f"texts of 1 to {LONGEST_STOP} characters")
    return stops


class Reply:
    """The answer to one request for completions, whole or as a stream of events."""

    prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(
        self, model: str, generations: list[Generation], repeats: int, mailbox: Mailbox
    ) -> None:
        self._generations, self._repeats, self.mailbox = generations, repeats, mailbox
        self._head = {"id": f"{self.prefix}-{uuid.uuid4().hex}", "created": int(time.time())}
        self._head["model"] = model

    async def whole(self) -> dict[str, Any]:
        texts: list[list[str]] = [[] for _ in self._generations]
        async for index, piece in self._pieces():
            texts[index].append(piece or "")
        choices = [
            self._choice(index, self._whole_text("".join(parts)), True)
            for index, parts in enumerate(texts)
        ]
        return self._head | {
            "object": self.whole_object,
            "choices": choices,
            "usage": self._usage(),
        }

    async def events(self, with_usage: bool) -> AsyncIterator[str]:
        head, begun = self._head | {"object": self.chunk_object}, set()
        try:
            async for index, piece in self._pieces():
                choice = self._choice(index, self._piece(piece, index not in begun), piece is None)
                begun.add(index)
                yield _event(head | {"choices": [choice]})
            if with_usage:
                yield _event(head | {"choices": [], "usage": self._usage()})
        except Refusal as failure:  # the status has been sent already
            yield _event(failure.body)
        yield "data: [DONE]\n\n"

    async def _pieces(self) -> AsyncIterator[tuple[int, str | None]]:
        unfinished = len(self._generations)
        while unfinished:
            generation, piece = await self.mailbox.get()
            unfinished -= piece is None
            yield self._generations.index(generation), piece

    def _choice(self, index: int, text: dict[str, Any], ended: bool) -> dict[str, Any]:
        reason = self._generations[index].ending if ended else None
        return {"index": index, **text, "logprobs": None, "finish_reason": reason}

    def _usage(self) -> dict[str, int]:
        read = sum(generation.prompt_length for generation in self._generations[:: self._repeats])
        written = sum(generation.count for generation in self._generations)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def _whole_text(self, text: str) -> dict[str, Any]:
        return {"text": text}

    def _piece(self, text: str | None, first: bool) -> dict[str, Any]:
        return {"text": text or ""}


class ChatReply(Reply):
    prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _whole_text(self, text: str) -> dict[str, Any]:
        return {"message": {"role": "assistant", "content": text}}

    def _piece(self, text: str | None, first: bool) -> dict[str, Any]:
        return {"delta": ({"role": "assistant"} if first else {}) | {"content": text or ""}}


def _event(body: dict[str, Any]) -> str:
    return f"data: {json.dumps(body)}\n\n"
