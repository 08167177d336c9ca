"""Carries a member's messages to the relay and back, until its sync ends or time runs out."""

from __future__ import annotations

import asyncio
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from kinhash.data.packing import unpack
from kinhash.errors import KinhashError
from kinhash.federation.sync import Sync
from kinhash.node.certificate import LOOPBACK, names_in, trusting
from kinhash.privacy.keys import Identity
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.conversation import HELLO
from kinhash.protocol.messages import Message
from kinhash.protocol.relaying import ACCESS, MOST_BYTES, PAGE_BYTES, Page

_WAIT = 10  # seconds for which the relay holds a request when it has no message
_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_PIECE = 1 << 20
_HOSTNAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a wrong name and a wrong address


class RelayClient:
    """One member's connection to the relay of one agreement."""

    def __init__(self, terms: Agreement, identity: Identity) -> None:
        self._url = httpx.URL()
        with suppress(httpx.InvalidURL):
            self._url = httpx.URL(terms.relay or "")
        if self._url.scheme != "https" or not self._url.host:
            raise KinhashError(
                f"the agreement's relay is {terms.relay or 'missing'}; "
                "amend it with an address such as https://relay.example.org:8443"
            )
        self._terms, self._name = terms, terms.name_of(identity)
        self._credential = f"{identity.public}.{identity.sign(ACCESS, terms.fingerprint).hex()}"
        self._trouble: str | None = None  # why the last request failed
        self._down = 0.0  # seconds spent waiting for a failing relay, for which no peer is to blame
        self._read = 0  # the relay's number of the last message read

    def carry(
        self, sync: Sync, began: float, seconds: float, watch: Callable[[Sync], None]
    ) -> None:
        """Run a sync to its end, at most `seconds` from `began` on the monotonic clock.

        `watch` sees the sync before each step and while it waits, and may raise to stop it.
        """
        try:
            asyncio.run(self._watched(sync, began + seconds - time.monotonic(), watch))
        except TimeoutError:
            why = f"nothing valid came from {self.awaited(sync)}"
            if self._trouble:
                why = f"the relay at {self._url} fails: {self._trouble}"
            raise KinhashError(
                f"stopped after {seconds:g} s at {sync.stage}: {why}. Run the command again while "
                f"the others do, under agreement {self._terms.fingerprint[:16]}; it resumes, and "
                "charges nothing twice"
            ) from None

    def awaited(self, sync: Sync) -> str:
        """For whom a member waits. Its own messages can only be held up by the relay."""
        return ", ".join(name for name in sync.waiting_for if name != self._name) or "the relay"

    async def _watched(self, sync: Sync, seconds: float, watch: Callable[[Sync], None]) -> None:
        # One clock for the whole run, which a relay that trickles bytes cannot stretch.
        carrying = asyncio.create_task(self._carry(sync, sync.start(), watch))
        async with asyncio.timeout(seconds):
            while not (await asyncio.wait([carrying], timeout=_PAUSE))[0]:
                watch(sync)
        carrying.result()

    async def _carry(
        self, sync: Sync, outgoing: list[bytes], watch: Callable[[Sync], None]
    ) -> None:
        query = {"after": 0, "run": Message.read(outgoing[0]).run}
        async with self._client() as client:
            while True:
                for message in outgoing:
                    await self._request(client, message=message)
                if sync.done:
                    return
                if not (outgoing := sync.tick(now := time.monotonic() - self._down)):
                    page = await self._page(client, query, min(_WAIT, max(sync.next_tick - now, 0)))
                    # First, so that a run which fails on these greetings is not called by them.
                    query["after"] = self._read = page.last
                    watch(sync)
                    outgoing = sync.receive(list(page.messages))

    def is_called(self, run: int) -> bool:
        """Whether a peer has answered or opened a roll call that this member has not seen.

        `run` is the last that it joined. A relay that fails counts as no call.
        """

        async def greetings() -> bool:
            async with asyncio.timeout(_WAIT), self._client() as client:
                while True:
                    query = {"after": self._read, "run": run if self._read else run + 1}
                    if not (page := await self._page(client, query, 0)).messages:
                        return False
                    self._read, news = page.last, map(Message.read, page.messages)
                    if any(one.step == HELLO and one.sender != self._name for one in news):
                        return True

        with suppress(TimeoutError):
            return asyncio.run(greetings())
        return False

    async def _page(self, client: httpx.AsyncClient, query: dict[str, int], wait: float) -> Page:
        began = time.monotonic()
        try:
            page = unpack(Page, await self._request(client, query=query | {"wait": f"{wait:.3f}"}))
        except ValueError as error:
            raise KinhashError(f"the relay's answer is damaged: {error}") from error
        if not page.messages:  # A relay that does not hold the request is not hammered.
            await asyncio.sleep(min(wait, _PAUSE) - (time.monotonic() - began))
        return page

    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self._url,
            headers={"Authorization": f"Bearer {self._credential}", "Accept-Encoding": "identity"},
            verify=trusting(self._terms.certificate),
            timeout=httpx.Timeout(120, connect=10),
            trust_env=self._url.host not in LOOPBACK,  # A proxy cannot reach this machine.
        )

    async def _request(
        self, client: httpx.AsyncClient, query: Any = None, message: bytes | None = None
    ) -> bytes:
        """Post a message, or else fetch a page. A relay that is down or failing is tried again."""
        path = f"v1/{self._terms.fingerprint}/messages"
        pause = _PAUSE
        while True:
            asked = None
            if message is None:
                exchange = client.stream("GET", path, params=query)
            else:
                length = {"Content-Length": str(len(message))}
                exchange = client.stream("POST", path, content=_pieces(message), headers=length)
            try:
                async with exchange as response:
                    body = await _limited(response)
            except httpx.TransportError as error:
                self._check_certificate(error)
                self._trouble = str(error) or type(error).__name__
            else:
                if response.is_success:
                    self._trouble = None
                    return body
                # The relay's words reach a terminal, so control characters are escaped.
                self._trouble = f"{response.status_code} {body[:400].decode(errors='replace')!r}"
                asked = _retry_after(response)
                if asked is None and not response.is_server_error and response.status_code != 408:
                    raise KinhashError(f"the relay at {self._url} refuses: {self._trouble}")
            # With jitter, so that the members do not all come back at once.
            sleep = (asked or 0) + pause * random.uniform(0.5, 1)
            self._down, pause = self._down + sleep, min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(sleep)

    def _check_certificate(self, error: BaseException | None) -> None:
        while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
            error = error.__cause__ or error.__context__
        if error is None:
            return
        if (pinned := self._terms.certificate) and error.verify_code in _HOSTNAME_MISMATCHES:
            raise KinhashError(
                f"the relay's certificate is for {', '.join(names_in(pinned))}, but the agreement "
                f"reaches it as {self._url.host}; amend the agreement's address or certificate"
            )
        trusted = "the one that the agreement pins" if pinned else "from a known authority"
        raise KinhashError(
            f"the certificate of {self._url} is not {trusted}, or not valid "
            f"({error.verify_message}); ask the relay's operator"
        )


def _retry_after(response: httpx.Response) -> float | None:
    """The seconds that a busy server asks for. The header holds a number or a date."""
    text = response.headers.get("retry-after", "") * (response.status_code in (429, 503))
    with suppress(ValueError, OverflowError):
        if text.isdecimal():
            return float(int(text))
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return None


async def _pieces(message: bytes) -> AsyncIterator[bytes]:
    """The timeout holds for each write, so a slow line can still carry a large message."""
    for start in range(0, len(message), _PIECE):
        yield message[start : start + _PIECE]


async def _limited(response: httpx.Response) -> bytes:
    chunks, size = [], 0
    async for chunk in response.aiter_raw():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MOST_BYTES + 2 * PAGE_BYTES:
            raise KinhashError("the relay's answer is larger than any message may be")
    return b"".join(chunks)
