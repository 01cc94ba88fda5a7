"""A request that cannot be answered, with the status that tells the truth about why."""

import json
import math
from typing import Any

from fastapi import Response


class Failure(Exception):
    """`details` are members of OpenAI's error object, such as `code` and `param`."""

    def __init__(
        self,
        status: int,
        message: str,
        details: dict[str, Any] | None = None,
        *,
        retry: bool | None = None,
        retry_after_s: float | None = None,
        fall_back: bool = True,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.details = details or {}
        # Whether the same call may work a moment later. With None, our caller decides.
        self.retry = retry
        self.retry_after_s = retry_after_s
        self.fall_back = fall_back and not self.callers_fault  # whether another model may work
        self.attempts = 0

    @property
    def callers_fault(self) -> bool:
        return self.status < 500 and self.status != 429

    def body(self) -> dict[str, Any]:
        """In OpenAI's shape, so that its SDK can read it."""
        kind = "invalid_request_error" if self.callers_fault else "upstream_error"
        error = {"message": str(self), "type": kind, "param": None, "code": None}
        given = {name: value for name, value in self.details.items() if value is not None}
        return {"error": error | given | {"message": str(self)}}

    def response(self) -> Response:
        headers = {"X-Attempts": str(self.attempts)}
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        if self.status == 408:
            headers["Connection"] = "close"  # The rest of the body may never come.
        if self.retry is False:  # Unless told, OpenAI's SDK repeats every 429 and 5xx.
            headers["X-Should-Retry"] = "false"
        if self.retry_after_s is not None:
            headers["Retry-After"] = str(math.ceil(self.retry_after_s))
            headers["Retry-After-Ms"] = f"{self.retry_after_s * 1000:.0f}"
        return json_response(self.body(), self.status, headers)


def json_response(body: Any, status: int, headers: dict[str, str] | None = None) -> Response:
    # Escaped, because half of a surrogate pair is valid JSON and is not valid UTF-8.
    return Response(json.dumps(body), status, headers, media_type="application/json")
