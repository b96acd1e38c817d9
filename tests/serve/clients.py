"""Plain HTTP to a test's own server."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection


def send(port, path, body=None, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    data = json.dumps(body) if isinstance(body, dict | list | str) else body
    connection.request("GET" if body is None else "POST", path, data, headers)
    return connection


def answer(connection):
    with closing(connection):
        response = connection.getresponse()
        return response.status, json.load(response)


def call(*args, **headers):
    return answer(send(*args, **headers))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
