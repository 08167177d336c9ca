"""Limits on what a connection may cost before it has made a request, which uvicorn leaves open."""

import asyncio
import json

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_BYTES = 32 << 10
HEAD_SECONDS = 10.0  # for a request's whole head, from the connection or from the last answer
STALL_SECONDS = 30.0  # for which a body, in either direction, may stall


class LimitedProtocol(HttpToolsProtocol):
    """Closes a connection whose head is too long or too slow, or that takes no answer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_bytes = self._unsent = 0
        self._answered = self._sent = self.loop.time()
        self._watch = self.loop.call_later(HEAD_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The parser keeps all that it is fed until a header ends, so it gets no more than fits.
        start = 0
        while start < len(data) and not self.transport.is_closing():
            piece = data[start : start + HEAD_BYTES - self._head_bytes]
            start, self._head_bytes = start + len(piece), self._head_bytes + len(piece)
            super().data_received(piece)
            if self._head_bytes >= HEAD_BYTES:
                self._refuse()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0  # What follows a body's last chunk is held to the same limit.
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._answered = self.loop.time()
        super().on_response_complete()  # type: ignore[no-untyped-call, unused-ignore]

    def _refuse(self) -> None:
        body = json.dumps({"detail": f"the headers are over the limit of {HEAD_BYTES:,} bytes"})
        self.transport.write(
            b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
            b"connection: close\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body.encode())
        )
        self.transport.close()

    def _check(self) -> None:
        now, unsent = self.loop.time(), self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._sent = unsent, now
        if now - self._sent >= STALL_SECONDS:
            self.transport.abort()
            return
        waited = now - self._answered if self.cycle is None or self.cycle.response_complete else 0
        if waited >= HEAD_SECONDS:
            self.transport.close()
        self._watch = self.loop.call_later(HEAD_SECONDS - waited % HEAD_SECONDS, self._check)
