"""A request that cannot be answered, with the status that tells the truth about why."""

from typing import Any


class Failure(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        retry: bool = False,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry = retry  # whether the same call may work a moment later
        self.retry_after_s = retry_after_s
        self.attempts = 0

    @property
    def callers_fault(self) -> bool:
        return self.status < 500 and self.status != 429

    def body(self) -> dict[str, Any]:
        """In OpenAI's shape, so that its SDK can read it."""
        kind = "invalid_request_error" if self.callers_fault else "upstream_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": None}}
