"""Reading request bodies, so that callers who stall cannot hold all of a replica's places.

Serve gives a request one of `max_ongoing_requests` places as soon as its headers have come. An
upload is late once it falls a second behind the slowest honest speed. Late uploads may wait in half
of the places, and any further one is refused.
"""

import asyncio
from collections.abc import Callable

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from .failure import Failure

LARGEST_BYTES = 32_000_000  # room for pictures, and for a context of a million tokens
SLOWEST_BYTES_PER_S = 10_000
SLACK_S = 1.0
LATE_S = 60.0  # for the rest of a late upload


class Uploads:
    def __init__(self, places: Callable[[], int]) -> None:
        self._places = places
        self._late = 0

    async def read(self, receive: Receive, declared_bytes: int) -> bytes:
        _limit(declared_bytes)
        body = bytearray()
        if await _read_into(body, receive, SLACK_S, paced=True):
            return bytes(body)
        if self._late < self._places() // 2:
            self._late += 1
            try:
                if await _read_into(body, receive, LATE_S, paced=False):
                    return bytes(body)
            finally:
                self._late -= 1
        raise Failure(408, "The request's body arrived too slowly.", {"code": "upload_timeout"})


async def _read_into(body: bytearray, receive: Receive, seconds: float, *, paced: bool) -> bool:
    """Whether the body ended in time. If `paced`, bytes earn time, but never over `seconds`."""
    now = asyncio.get_running_loop().time
    due = now() + seconds
    while True:
        try:
            async with asyncio.timeout_at(due):
                message = await receive()
        except TimeoutError:
            return False
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        piece = message.get("body", b"")
        body += piece
        _limit(len(body))
        if not message.get("more_body"):
            return True
        if paced:
            due = min(due + len(piece) / SLOWEST_BYTES_PER_S, now() + seconds)


def _limit(size: int) -> None:
    if size > LARGEST_BYTES:
        message = f"The request's body is larger than {LARGEST_BYTES:,} bytes."
        raise Failure(413, message, {"code": "request_too_large"})
