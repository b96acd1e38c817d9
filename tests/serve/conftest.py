"""Servers on loopback, each in a thread of the test's process."""

import socket
import threading
import time

import pytest
import uvicorn

from lazulite.serve import application


@pytest.fixture
def serve(interpreter):
    """Start a server for a model, and give its application with a `port`."""

    def start(model, **options):
        app, listener = (
            application(model, "tiny", **options),
            socket.create_server(("127.0.0.1", 0)),
        )
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        running.append((server, threading.Thread(target=server.run, args=([listener],))))
        running[-1][1].start()
        while not server.started and running[-1][1].is_alive():
            time.sleep(0.005)
        app.port = listener.getsockname()[1]
        return app

    running = []
    yield start
    for server, thread in running:
        server.should_exit = True
        thread.join()
