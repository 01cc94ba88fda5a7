"""What each error of a provider means for our own caller, and whether to try again."""

import json
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from .failure import Failure

LONGEST_MESSAGE = 2000
# Any other status is a 502. A 404 is about a model or a path from our settings, not the caller's.
OUR_STATUS = {400: 400, 413: 413, 422: 422, 429: 429, 503: 503, 504: 504, 529: 503}
RETRY_STATUSES = {408, 409, 429, *range(500, 600)} - {501, 505}
# For an error that arrives inside a 200, and has no status of its own.
STATUS_OF_TYPE = {"invalid_request_error": 400, "rate_limit_error": 429, "overloaded_error": 529}
# These come as a 429, like a rate limit, but only a payment or a higher limit ends them.
OUT_OF_MONEY = (
    "insufficient_quota",  # OpenAI's
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "enforced_spend_limit_reached",  # Anthropic's
)


def parsed(text: str) -> Any:
    """The JSON value, or None. Gemini wraps an error in a list."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value[0] if isinstance(value, list) and value else value


def member(value: Any, *path: str | int) -> Any:
    """`value[a][b]`, or None where a reply does not have that shape."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def raise_error_inside(body: Any) -> None:
    """A provider that has already sent its 200 reports an error in the body, or in an event."""
    if error := member(body, "error") or member(body, "choices", 0, "error"):
        code = member(error, "code")
        by_type = STATUS_OF_TYPE.get(str(member(error, "type")), 502)
        status = code if isinstance(code, int) and 400 <= code < 600 else by_type
        raise _failure(status, error, {}, "The upstream failed")


def refusal(status: int, text: str, headers: Mapping[str, str]) -> Failure:
    """For a status other than 200. The body may be any JSON, or a proxy's page."""
    body = parsed(text)
    error = member(body, "error") or (body if member(body, "message") else text.strip())
    return _failure(status, error, headers, f"The upstream answered {status}")


def _failure(theirs: int, error: Any, headers: Mapping[str, str], lead: str) -> Failure:
    details = error if isinstance(error, dict) else {}
    notes = details["details"] if isinstance(details.get("details"), list) else []  # Gemini's
    if theirs == 401 or any(member(note, "reason") == "API_KEY_INVALID" for note in notes):
        # Our key is at fault and not the caller's. The provider's message may quote a part of it.
        said, code = "The upstream refused the gateway's key.", {"code": "upstream_key_refused"}
        return Failure(502, said, code, retry=False, fall_back=False)

    moderated = theirs == 403 and member(details, "metadata", "reasons")  # OpenRouter's
    ours = 403 if moderated else OUR_STATUS.get(theirs, 502)
    words = details.get("message") or error  # Mistral's can be an object.
    message = (words if isinstance(words, str) else json.dumps(words))[:LONGEST_MESSAGE]
    if ours != theirs or ours >= 500 or not message:  # The caller's own fault needs no preface.
        message = f"{lead}: {message}"
    names = (details.get("type"), details.get("code"), member(details, "details", "error_code"))
    if any(name in OUT_OF_MONEY for name in names):
        return Failure(ours, message, details, retry=False, fall_back=False)

    wait = _asked_wait(headers, notes)
    # OpenRouter's 402 is a passing limit if it names a wait, and otherwise an empty account.
    by_status = theirs in RETRY_STATUSES or (theirs == 402 and wait is not None)
    retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), by_status)
    return Failure(ours, message, details, retry=retry, retry_after_s=wait)


def _asked_wait(headers: Mapping[str, str], notes: list[Any]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    waits = [seconds_to_wait(headers.get("retry-after", ""))]
    waits += [_number(str(member(note, "retryDelay")).removesuffix("s")) for note in notes]
    return next((wait for wait in waits if wait is not None), None)


def seconds_to_wait(retry_after: str) -> float | None:
    """The header holds either seconds or a date."""
    if (seconds := _number(retry_after)) is not None:
        return seconds
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds())


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return max(0.0, number) if math.isfinite(number) else None
