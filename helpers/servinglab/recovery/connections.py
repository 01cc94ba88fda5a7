"""Which loopback port a client failed to reach, whichever library the client comes from."""

import re
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

# By name, so that no library is imported.
_FAILURES = {
    "ConnectionError",  # Python, requests and redis
    "TransportError",  # httpx
    "APIConnectionError",  # openai
    "ClientConnectionError",  # aiohttp
    "URLError",  # urllib
}
_LOOPBACK_PORT = re.compile(r"(?:127\.0\.0\.1|localhost)(?::|', (?:port=)?)(\d+)")


def is_grpc_failure(error: BaseException) -> bool:
    return "StatusCode.UNAVAILABLE" in str(error)


def unreached_port(error: BaseException) -> int | None:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if not (kinds & _FAILURES or is_grpc_failure(error)):
        return None
    found = _LOOPBACK_PORT.search(" ".join(_addresses(error)))
    return int(found[1]) if found else None


def _addresses(error: Any) -> Iterator[str]:
    with suppress(AttributeError, RuntimeError):  # httpx raises if the error has no request.
        yield str(error.request.url)
    yield str(error)
    # Triton's HTTP client and urllib raise the socket's own error, which names no address.
    for raised in filter(None, [error, error.__context__]):
        for frame, _line in reversed(list(traceback.walk_tb(raised.__traceback__))):
            if frame.f_code.co_name in ("connect", "create_connection"):
                yield str(frame.f_locals.get("address"))
