"""Carries a member's messages to the relay and back, until its sync ends or time runs out."""

from __future__ import annotations

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

import httpx

from kinhash.data.packing import unpack
from kinhash.errors import KinhashError
from kinhash.node.addresses import is_loopback
from kinhash.node.certificate import names_in, trusting
from kinhash.privacy.keys import Identity
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.messages import Message
from kinhash.relay.mailbox import ACCESS, MOST_BYTES, PAGE_BYTES, Page

if TYPE_CHECKING:
    from kinhash.federation.sync import Sync

_WAIT = 10  # seconds for which the relay holds a request when it has no message
_PAUSE = 0.25
_PIECE = 1 << 20
_HOSTNAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a wrong name and a wrong address


class Courier:
    """One member's connection to the relay of one agreement."""

    def __init__(self, terms: Agreement, identity: Identity) -> None:
        try:
            self._url = httpx.URL(terms.relay or "")
        except httpx.InvalidURL as error:
            raise KinhashError(f"the agreement's relay is no address: {error}") from error
        if self._url.scheme != "https" or not self._url.host:
            raise KinhashError(
                f"the agreement's relay is {terms.relay or 'missing'}; "
                "amend it with an address such as https://relay.example.org:8443"
            )
        self._terms, self._name = terms, terms.name_of(identity)
        self._credential = f"{identity.public}.{identity.sign(ACCESS, terms.fingerprint).hex()}"
        self._trouble: str | None = None  # why the last request failed

    def carry(
        self, sync: Sync, began: float, seconds: float, watch: Callable[[Sync], None]
    ) -> None:
        """Run a sync to its end, at most `seconds` from `began` on the monotonic clock.

        `watch` sees the sync before each step, and may raise to stop it.
        """
        try:
            asyncio.run(self._carry(sync, began + seconds - time.monotonic(), watch))
        except TimeoutError:
            why = (
                f"the relay at {self._url} fails: {self._trouble}"
                if self._trouble
                else f"nothing valid came from {awaited(sync, self._name)}"
            )
            raise KinhashError(
                f"stopped after {seconds:g} s at {sync.stage}: {why}. Run the command again while "
                f"all members do, under agreement {self._terms.fingerprint[:16]}; it resumes, and "
                "charges nothing twice"
            ) from None

    async def _carry(self, sync: Sync, seconds: float, watch: Callable[[Sync], None]) -> None:
        # One clock for the whole run, which a relay that trickles bytes cannot stretch.
        async with asyncio.timeout(seconds), self._client() as client:
            outgoing = sync.start()
            query = {"after": 0, "run": Message.read(outgoing[0]).run, "wait": _WAIT}
            while True:
                for message in outgoing:
                    await self._request(client, message=message)
                if sync.done:
                    return
                watch(sync)
                answer = await self._request(client, query=query)
                try:
                    page = unpack(Page, answer)
                except ValueError as error:
                    raise KinhashError(f"the relay's answer is damaged: {error}") from error
                if not page.messages:
                    await asyncio.sleep(_PAUSE)
                watch(sync)
                outgoing, query["after"] = sync.receive(list(page.messages)), page.last

    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self._url,
            headers={"Authorization": f"Bearer {self._credential}", "Accept-Encoding": "identity"},
            verify=trusting(self._terms.certificate),
            timeout=httpx.Timeout(120, connect=10),
            trust_env=not is_loopback(self._url.host),  # A proxy cannot reach this machine.
        )

    async def _request(
        self, client: httpx.AsyncClient, query: Any = None, message: bytes | None = None
    ) -> bytes:
        """Post a message, or else fetch a page. A relay that is down or failing is tried again."""
        path = f"v1/{self._terms.fingerprint}/messages"
        while True:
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
                if not response.is_server_error and response.status_code != 408:
                    raise KinhashError(f"the relay at {self._url} refuses: {self._trouble}")
            await asyncio.sleep(_PAUSE)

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


def awaited(sync: Sync, own: str) -> str:
    """For whom a member waits. Its own messages can only be held up by the relay."""
    return ", ".join(name for name in sync.waiting_for if name != own) or "the relay"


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
