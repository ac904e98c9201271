"""Checking that a reply holds the range of bytes that was asked for, which fsspec does not."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aiohttp import ClientResponse
    from fsspec import AbstractFileSystem

_ASKED = re.compile(r"bytes=(\d+)-(\d+)")
_GIVEN = re.compile(r"(\d+)-(\d+)/(\d+)?")


def _check_range(asked: str | None, given: str | None) -> None:
    """Compare the headers Range and Content-Range. A reply may stop at the end of its file."""
    wanted, sent = _ASKED.fullmatch(asked or ""), _GIVEN.search(given or "")
    if wanted and sent:
        last = min(int(wanted[2]), int(sent[3]) - 1) if sent[3] else int(wanted[2])
        if (int(sent[1]), int(sent[2])) != (int(wanted[1]), last):
            raise OSError(f"its Content-Range was {given!r}, in reply to {asked!r}")


async def check_web_reply(reply: "ClientResponse") -> None:
    """Check a reply, as aiohttp's ``raise_for_status``. fsspec looks at the status itself."""
    try:
        _check_range(reply.request_info.headers.get("Range"), reply.headers.get("Content-Range"))
    except OSError:
        reply.close()
        raise


async def checked_s3_call(fs: "AbstractFileSystem", *args: object, **request: Any) -> Any:
    """Make a request as s3fs does, and check its reply. s3fs has no public hook for this."""
    reply = await fs.__class__._call_s3(fs, *args, **request)
    if "Range" in request:
        try:
            _check_range(request["Range"], reply.get("ContentRange"))
        except OSError:
            reply["Body"].close()
            raise
    return reply
