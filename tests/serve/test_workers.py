"""The way from a worker's thread back to a request."""

import asyncio
import threading
from types import SimpleNamespace

from lazulite.serve.workers import Mailbox


def test_a_client_that_leaves_is_not_sent_the_backlog():
    async def main():
        mailbox = Mailbox(SimpleNamespace(state=SimpleNamespace(over=threading.Event())))
        for piece in range(100):
            mailbox.put(piece)
        await asyncio.sleep(0)
        left, sent = asyncio.Event(), []
        asyncio.get_running_loop().call_soon(left.set)
        while len(sent) < 100 and not left.is_set():
            sent.append(await mailbox.get())
        return sent

    assert asyncio.run(main()) == [0]
