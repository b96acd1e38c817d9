"""What every request passes before a model sees it, and noticing when its client has left."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import re
import threading
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lazulite.serve.protocol import Refusal

BODY_SECONDS = 60

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?")


class Guards:
    """Checks a request's headers, holds its place in the queue, and reads its body.

    The application finds the body in `request.state.body`. The event `request.state.over` is set
    when the reply is complete or the client has left, which tells the workers to drop its jobs.
    """

    def __init__(
        self,
        app: ASGIApp,
        api_key: str | None,
        hosts: Collection[str],
        most_requests: int,
        most_bytes: int,
    ) -> None:
        self._app, self._key = app, api_key
        self._hosts = {"localhost", *(host.lower() for host in hosts)}
        self._most_requests, self._most_bytes = most_requests, most_bytes
        self.requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, over = Headers(scope=scope), threading.Event()
        self.requests += 1
        try:
            self._check(headers)
            body = await self._body(receive)
            if body is not None:
                scope["state"] = {"body": body, "over": over}
                await self._until_the_client_leaves(scope, receive, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        finally:
            over.set()
            self.requests -= 1
        return None

    def _check(self, headers: Headers) -> None:
        # A web page can reach loopback: under a name of its own that it rebinds, or by a form.
        host = headers.get("host", "").lower()
        if not self._knows(host):
            raise Refusal(403, f"the Host {host!r:.80} is not this server's. See --allow-host.")
        origin = headers.get("origin", f"http://{host}").lower()
        if origin not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, f"pages from the Origin {origin!r:.80} may not call this server.")
        if self._key is not None:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(key.strip().encode("latin-1"), self._key.encode())
            if scheme.lower() != "bearer" or not right:
                message = "the API key is missing or wrong: send `Authorization: Bearer KEY`."
                raise Refusal(401, message, "invalid_api_key")
        length = headers.get("content-length", "")
        self._check_size(int(length) if length.isdecimal() else 0)
        if self.requests > self._most_requests:
            message = f"the queue is full, at {self._most_requests} requests. Try again shortly."
            raise Refusal(429, message, "queue_full")

    def _knows(self, host: str) -> bool:
        if not (match := _HOST.fullmatch(host)):
            return False
        name = match["address"] or match["name"]
        if name in self._hosts:
            return True
        try:  # an address cannot be rebound, and other machines must show the key
            return ipaddress.ip_address(name).is_loopback or self._key is not None
        except ValueError:
            return False

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise Refusal(413, f"the body is over the limit of {self._most_bytes:,} bytes.")

    async def _body(self, receive: Receive) -> bytes | None:
        """All of the body, or None if the client left first."""
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    self._check_size(len(body))
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {BODY_SECONDS} seconds.") from None
        return None

    async def _until_the_client_leaves(self, scope: Scope, receive: Receive, send: Send) -> None:
        complete = False

        async def sending(message: Message) -> None:
            nonlocal complete
            complete = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        serving = asyncio.ensure_future(self._app(scope, _never, sending))
        leaving = asyncio.ensure_future(receive())  # after the body, only a disconnection can come
        try:
            await asyncio.wait([serving, leaving], return_when=asyncio.FIRST_COMPLETED)
            if serving.done() or complete:
                await serving
        finally:
            serving.cancel()
            leaving.cancel()


async def _never() -> Message:
    return await asyncio.Future()
