"""The limits that the server and the relay share, on a server whose patience is cut short."""

import socket
import sys
import time
from contextlib import suppress

import httpx
import pytest
from node_processes import Process

from kinhash.node.http_limits import HEAD_BYTES

SERVER = """
import asyncio
from fastapi import Request, Response
from kinhash.node import http_limits, web

http_limits.HEAD_SECONDS = http_limits.STALL_SECONDS = 0.3
app = web.new_app("limits")

@app.post("/")
async def echo(request: Request, wait: float = 0, size: int = 0):
    body = await web.read_body(request, 1 << 22)
    await asyncio.sleep(wait)
    return Response(body + bytes(size))

web.run(app, web.bind("127.0.0.1", 0))
"""


@pytest.fixture(scope="module")
def url():
    with Process(program=[sys.executable, "-c", SERVER]) as server:
        yield httpx.URL(server.url)


@pytest.fixture
def connection(url):
    with socket.create_connection((url.host, url.port), timeout=20) as connection:
        yield connection


def test_a_long_body_and_a_slow_answer_are_within_the_limits(url):
    body, headers = bytes(1 << 21), {"Long": "x" * (HEAD_BYTES - 1000)}
    with httpx.Client(trust_env=False, headers=headers, timeout=20) as client:
        assert client.post(url, content=body, params={"wait": 0.7}).content == body
        assert client.post(url, content=iter([b"x" * 9] * 9000)).content == b"x" * 81000


@pytest.mark.parametrize(
    "head", [b"/ HTTP/1.1\r\nA: ", b"/ HTTP/1.1\r\n" + b"A: b\r\n" * 5000, b"/"]
)
def test_a_long_head_is_refused(connection, head):
    connection.sendall((b"POST " + head).ljust(HEAD_BYTES, b"x"))
    assert connection.recv(4096).startswith(b"HTTP/1.1 431")


def test_a_silent_connection_is_closed(connection):
    assert connection.recv(1) == b""


def test_a_head_that_trickles_gains_no_time(connection):
    connection.sendall(b"POST / HTTP/1.1\r\nA: ")
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(1000):
            connection.sendall(b"x")
            time.sleep(0.02)


def test_an_answer_that_nobody_takes_is_dropped(connection):
    size, taken = 1 << 26, 0
    connection.sendall(b"POST /?size=%d HTTP/1.1\r\n\r\n" % size)
    connection.recv(1)
    time.sleep(1.2)
    with suppress(ConnectionError):
        while piece := connection.recv(1 << 20):
            taken += len(piece)
    assert taken < size


def test_a_body_that_stalls_is_refused(connection):
    connection.sendall(b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf")
    assert connection.recv(4096).startswith(b"HTTP/1.1 408")
