"""Checking what fsspec does not: that a reply holds the bytes asked for, and keeps coming."""

import asyncio
import re
from functools import cache
from typing import TYPE_CHECKING, Any

from skds import budgets
from skds.arguments import library_of, optional_module

if TYPE_CHECKING:
    from aiohttp import ClientResponse, StreamReader
    from fsspec import AbstractFileSystem

_ASKED = re.compile(r"bytes=(\d+)-(\d+)")
_GIVEN = re.compile(r"(\d+)-(\d+)/(\d+)?")
_FEWEST_BYTES = 1024  # in `budgets.SILENCE_SECONDS`, below which a reply counts as silent


def _check_range(asked: str | None, given: str | None) -> None:
    """Compare the headers Range and Content-Range. A reply may stop at the end of its file."""
    wanted, sent = _ASKED.fullmatch(asked or ""), _GIVEN.search(given or "")
    if wanted and sent:
        last = min(int(wanted[2]), int(sent[3]) - 1) if sent[3] else int(wanted[2])
        if (int(sent[1]), int(sent[2])) != (int(wanted[1]), last):
            raise OSError(f"its Content-Range was {given!r}, in reply to {asked!r}")


def _watch(body: "StreamReader", before: int = -_FEWEST_BYTES) -> None:
    """Fail a reply that only trickles in. A client's own timeout starts anew with each byte."""
    if body.is_eof() or body.exception():
        return
    if body.total_bytes < before + _FEWEST_BYTES:
        body.set_exception(TimeoutError("the reply has almost stopped"))
        return
    loop = asyncio.get_running_loop()
    body.on_eof(loop.call_later(budgets.SILENCE_SECONDS, _watch, body, body.total_bytes).cancel)


@cache
def prompt_replies() -> type:
    """Make aiohttp's class of replies, with the client's limit on silence for all the headers."""

    class Reply(optional_module("aiohttp", "http").ClientResponse):  # type: ignore[misc]
        async def start(self, connection: Any) -> Any:
            # The wait for other replies includes the upload of their request.
            is_read = self.method in ("GET", "HEAD")
            seconds = getattr(connection.protocol, "_read_timeout", None) if is_read else None
            try:
                async with asyncio.timeout(seconds or None):
                    return await super().start(connection)
            except TimeoutError:
                raise TimeoutError("the reply's headers did not come in time") from None

    return Reply


@cache
def prompt_s3_sessions() -> type:
    """Make aiobotocore's class of sessions, with those replies. It has no option for them."""
    base = optional_module("aiobotocore.httpsession", "s3").AIOHTTPSession

    class Session(base):  # type: ignore[misc, valid-type]
        async def _get_session(self, *args: object, **kwargs: object) -> Any:
            session = await super()._get_session(*args, **kwargs)
            session._response_class = prompt_replies()
            return session

    return Session


async def check_web_reply(reply: "ClientResponse") -> None:
    """Check a reply, as aiohttp's ``raise_for_status``. fsspec looks at the status itself."""
    try:
        _check_range(reply.request_info.headers.get("Range"), reply.headers.get("Content-Range"))
    except OSError:
        reply.close()
        raise
    _watch(reply.content)


async def checked_s3_call(fs: "AbstractFileSystem", *args: object, **request: Any) -> Any:
    """Make a request as s3fs does, and check its reply. s3fs has no public hook for this."""
    reply = await fs.__class__._call_s3(fs, *args, **request)
    if "Range" in request:
        try:
            _check_range(request["Range"], reply.get("ContentRange"))
        except OSError:
            reply["Body"].close()
            raise
        # The body is aiohttp's reply, in a wrapper that differs between versions of aiobotocore.
        body = getattr(reply["Body"], "_raw_stream", reply["Body"])
        if hasattr(body, "content") and library_of(body.content) == "aiohttp":
            _watch(body.content)
    return reply
