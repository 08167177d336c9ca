"""Limits on what a slow or greedy connection may cost, which uvicorn leaves open."""

import asyncio
import json

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

HEAD_BYTES = 32 << 10
HEAD_SECONDS = 10.0  # for a request's whole head, from the connection or from the last answer
STALL_SECONDS = 30.0  # for which a body, in either direction, may stall


class LimitedProtocol(HttpToolsProtocol):
    """Closes a connection whose head is too long or too slow, or whose body or answer stalls."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_bytes = self._unsent = 0
        self._answered = self._received = self._sent = self.loop.time()
        self._check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The parser keeps all that it is fed until a header ends, so it gets no more than fits.
        start, self._received = 0, self.loop.time()
        while start < len(data) and not self.transport.is_closing():
            piece = data[start : start + HEAD_BYTES - self._head_bytes]
            start, self._head_bytes = start + len(piece), self._head_bytes + len(piece)
            super().data_received(piece)
            if self._head_bytes >= HEAD_BYTES:
                self._refuse(431, f"the headers are over the limit of {HEAD_BYTES:,} bytes")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0  # What follows a body's last chunk is held to the same limit.
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._answered = self.loop.time()
        super().on_response_complete()  # type: ignore[no-untyped-call, unused-ignore]

    def _refuse(self, status: int, detail: str) -> None:
        body = json.dumps({"detail": detail}).encode()
        headers = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d"
        self.transport.write(STATUS_LINE[status] + headers % len(body) + b"\r\n\r\n" + body)
        self.transport.close()

    def _check(self) -> None:
        now, unsent = self.loop.time(), self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._sent = unsent, now
        idle = self.cycle is None or self.cycle.response_complete
        if now - self._sent >= STALL_SECONDS:
            self.transport.abort()
        elif idle and now - self._answered >= HEAD_SECONDS:
            self.transport.close()
        elif not idle and self.cycle.more_body and now - self._received >= STALL_SECONDS:
            self._refuse(408, "the body stopped arriving")
        self._watch = self.loop.call_later(HEAD_SECONDS / 10, self._check)
