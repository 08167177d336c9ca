"""The mailbox's HTTP API. Members trust it with nothing: it only keeps strangers out."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response

from kinhash.data.packing import pack
from kinhash.data.sqlite import StorageError, make_private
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
    relay = Relay(Mailbox(folder / "messages.sqlite", limits), Agreements(folder / "agreements"))
    with web.bind(host, port) as listener:
        web.run(relay.app, listener, certificate, key)


class Agreements:
    """The agreements in a folder, which may change while the relay runs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: dict[tuple[Path, int, int], Agreement | None] = {}

    def members(self, fingerprint: str) -> dict[str, str]:
        """An agreement's members by key. An unknown agreement has none."""
        read = {}
        for path in self._folder.glob("[!.]*"):
            with suppress(OSError):  # It was removed a moment ago.
                file = path, path.stat().st_mtime_ns, path.stat().st_size
                read[file] = self._read[file] if file in self._read else self._load(path)
        self._read = read
        for terms in read.values():
            if terms and terms.fingerprint == fingerprint:
                return {key: name for name, key in terms.members.items()}
        return {}

    @staticmethod
    def _load(path: Path) -> Agreement | None:
        try:
            terms = Agreement.load(path)
        except KinhashError as error:
            web.log("agreement not read", logging.ERROR, error=error)
            return None
        web.log("agreement read", fingerprint=terms.fingerprint, members=list(terms.members))
        return terms


class Relay:
    """The routes."""

    def __init__(self, mailbox: Mailbox, agreements: Agreements) -> None:
        self._mailbox, self._agreements = mailbox, agreements
        self._posted = asyncio.Event()
        self._storing = asyncio.Lock()
        mailbox.expire()

        self.app = web.new_app("kinhash relay", lifespan=self._expiring)
        path = "/v1/{agreement}/messages"
        secured: dict[str, Any] = {"security": [{"token": []}]}
        self.app.post(
            path,
            status_code=204,
            responses=web.problems(401, 403, 404, 408, 413, 422, 429, 507),
            openapi_extra=secured | {"requestBody": {"required": True, "content": _BYTES}},
        )(self.post)
        self.app.get(
            path,
            response_class=Response,
            responses=web.problems(401, 403, 404, 507) | {200: {"content": _BYTES}},
            openapi_extra=secured,
        )(self.fetch)
        self.app.get("/healthz")(self.health)
        web.document_bearer(self.app)

    @asynccontextmanager
    async def _expiring(self, app: FastAPI) -> AsyncIterator[None]:
        async def sweep() -> None:
            while True:
                await asyncio.sleep(min(self._mailbox.limits.seconds / 2, 3600))
                with suppress(StorageError):  # The next post reports it.
                    if count := await asyncio.to_thread(self._mailbox.expire):
                        web.log("expired", messages=count)

        sweeping = asyncio.create_task(sweep())
        yield
        sweeping.cancel()

    def _member(self, agreement: str, request: Request) -> tuple[str, str]:
        """The caller's name and key."""
        found = _CREDENTIAL.fullmatch(request.headers.get("authorization", ""))
        if not found or not signed(found[1], bytes.fromhex(found[2]), ACCESS, agreement):
            detail = 'sign the agreement\'s fingerprint, and send "Bearer KEY.SIGNATURE"'
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if (name := self._agreements.members(agreement).get(found[1])) is None:
            raise HTTPException(
                403,
                "this key belongs to no member of an agreement that the relay has; "
                "its operator copies the agreement's file into the relay's agreements folder",
            )
        return name, found[1]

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
        while True:
            posted = self._posted
            page = await asyncio.to_thread(self._mailbox.page, agreement, name, after, run)
            if page.messages:
                break
            try:
                async with asyncio.timeout_at(end):
                    await posted.wait()
            except TimeoutError:
                break
        return Response(pack(page), media_type="application/octet-stream")

    async def health(self) -> dict[str, str]:
        """Whether the relay is up."""
        return {"status": "ok"}
