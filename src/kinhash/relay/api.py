"""The mailbox's HTTP API. Members trust it with nothing: it only keeps strangers out."""

import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import HTTPException, Query, Request, Response

from kinhash.data.files import stamp_of
from kinhash.data.packing import pack
from kinhash.data.sqlite import make_private
from kinhash.errors import KinhashError
from kinhash.node import web
from kinhash.node.certificate import own_certificate
from kinhash.privacy.keys import signed
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.messages import Message
from kinhash.protocol.relaying import ACCESS
from kinhash.relay.mailbox import FullError, Limits, Mailbox

_CREDENTIAL = re.compile(r"Bearer ([0-9a-f]{64})\.([0-9a-f]{128})")
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def run(
    folder: Path,
    host: str,
    port: int,
    limits: Limits,
    names: Sequence[str],
    operators: tuple[Path, Path] | None,
) -> None:
    """Serve until a signal comes, with the operator's certificate and key or else its own."""
    make_private(folder)
    make_private(folder / "agreements")
    named = [*names] if host in ("", "0.0.0.0", "::") else [*names, host]
    certificate, key = operators or own_certificate(folder, named)
    relay = Relay(Mailbox(folder / "messages.sqlite", limits), folder / "agreements")
    with web.bind(host, port) as listener:
        web.run(relay.app, listener, certificate, key)


@lru_cache(maxsize=1024)
def _agreement(path: Path, stamp: tuple[int, ...]) -> Agreement | None:
    """Read once for each state of the file."""
    try:
        terms = Agreement.load(path)
    except KinhashError as error:
        web.log("agreement not read", logging.ERROR, error=error)
        return None
    web.log("agreement read", fingerprint=terms.fingerprint, members=list(terms.members))
    return terms


class Relay:
    """The routes. The folder of agreements may change while it runs."""

    def __init__(self, mailbox: Mailbox, agreements: Path) -> None:
        self._mailbox, self._agreements = mailbox, agreements
        self._posted = asyncio.Event()
        self._storing = asyncio.Lock()
        mailbox.expire()

        self.app = web.new_app("kinhash relay", min(mailbox.limits.seconds / 2, 3600), self._expire)
        path = "/v1/{agreement}/messages"
        posting = web.refusing(401, 403, 404, 408, 413, 422, 429, 507)
        body = {"requestBody": {"required": True, "content": _BYTES}}
        self.app.post(path, status_code=204, openapi_extra=body, **posting)(self.post)
        fetching = web.refusing(401, 403, 404, 507)
        fetching["responses"][200] = {"content": _BYTES}
        self.app.get(path, response_class=Response, **fetching)(self.fetch)
        self.app.get("/healthz")(self.health)

    async def _expire(self) -> None:
        if count := await asyncio.to_thread(self._mailbox.expire):
            web.log("expired", messages=count)

    def _member(self, agreement: str, request: Request) -> tuple[str, str]:
        """The caller's name and key."""
        found = _CREDENTIAL.fullmatch(request.headers.get("authorization", ""))
        if not found or not signed(found[1], bytes.fromhex(found[2]), ACCESS, agreement):
            detail = 'sign the agreement\'s fingerprint, and send "Bearer KEY.SIGNATURE"'
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        for path in self._agreements.glob("[!.]*"):
            if (terms := _agreement(path, stamp_of(path))) and terms.fingerprint == agreement:
                for name, key in terms.members.items():
                    if key == found[1]:
                        return name, key
        raise HTTPException(
            403,
            "this key belongs to no member of an agreement that the relay has; "
            "its operator copies the agreement's file into the relay's agreements folder",
        )

    async def post(self, agreement: str, request: Request) -> None:
        """Add one of the caller's own signed messages to the agreement's log."""
        name, key = self._member(agreement, request)
        raw = await web.read_body(request, self._mailbox.limits.message_bytes)
        message = Message.read(raw)
        if (message.agreement, message.sender) != (agreement, name):
            raise HTTPException(403, "a member posts only its own messages, under their agreement")
        await asyncio.to_thread(message.check, key)
        try:
            async with self._storing:
                await asyncio.to_thread(self._mailbox.post, message)
        except FullError as error:
            raise HTTPException(429, str(error)) from None
        web.log("posted", agreement=agreement[:16], sender=name, bytes=len(raw))
        self._posted.set()
        self._posted = asyncio.Event()

    async def fetch(
        self,
        agreement: str,
        request: Request,
        after: Annotated[int, Query(ge=0, le=2**53)] = 0,
        run: Annotated[int, Query(ge=0, le=2**62, description="Skip earlier runs.")] = 0,
        wait: Annotated[float, Query(ge=0, le=30)] = 0,
    ) -> Response:
        """The messages for the caller after a number. With none, wait some seconds for one."""
        name, _ = self._member(agreement, request)
        end = asyncio.get_running_loop().time() + wait
        with suppress(TimeoutError):
            while True:
                posted = self._posted
                page = await asyncio.to_thread(self._mailbox.page, agreement, name, after, run)
                if page.messages:
                    break
                async with asyncio.timeout_at(end):
                    await posted.wait()
        return Response(pack(page), media_type="application/octet-stream")

    async def health(self) -> dict[str, str]:
        """Whether the relay is up."""
        return {"status": "ok"}
