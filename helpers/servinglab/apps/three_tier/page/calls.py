"""The page's calls to the service. It knows only the service's address."""

import os
import threading
import time
from typing import Any

import httpx
import streamlit as st

PATIENCE_SECONDS = 100  # longer than the service's deadlines, so that its own reason arrives
MODELS_SECONDS = 5  # Every click waits for this call.
SESSION_SECONDS, RETRY_SECONDS = 12 * 3600, 1
DOUBLE_CLICK_SECONDS = 2


class Refused(Exception):
    """Holds the service's `error`, whose code the page can put into words."""

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(error["code"])
        self.code, self.facts = error["code"], error


class Service:
    """One is shared by all visitors."""

    def __init__(self, url: str) -> None:
        self._client = httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False)
        self.offer: dict[str, Any] = {"models": [], "upstream": False}
        self.logged_out: set[str] = set()

    def call(self, method: str, route: str, token: str = "", **options: Any) -> Any:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            reply = self._client.request(method, route, headers=headers, **options)
            if reply.is_success:
                return reply.json() if reply.content else None
            raise Refused(reply.json()["error"])
        except (httpx.HTTPError, ValueError, LookupError, TypeError):
            raise Refused({"code": "api_down"}) from None

    def refresh_offer(self) -> bool:
        """Whether the service answered. If not, the last `offer` stays, and so do the fields."""
        try:
            self.offer = self.call("GET", "/models", timeout=MODELS_SECONDS)
        except Refused:
            return False
        return True

    def log_out(self, token: str) -> None:
        """The page refuses the token from now on. The service is told as soon as it listens."""
        if token and token not in self.logged_out:
            self.logged_out.add(token)
            threading.Thread(target=self._revoke, args=[token], daemon=True).start()

    def _revoke(self, token: str) -> None:
        expired = time.monotonic() + SESSION_SECONDS
        while time.monotonic() < expired:
            try:
                self.call("POST", "/logout", token)
                return
            except Refused:
                time.sleep(RETRY_SECONDS)


class Prediction(threading.Thread):
    """In a thread of its own, because Streamlit abandons the script's thread at the next click."""

    def __init__(self, route: str, token: str, given: str, options: dict[str, Any]) -> None:
        super().__init__(daemon=True)
        self.given = given  # the text or the file name, as the history has it
        self.reply: dict[str, Any] = {}
        self.refused: Refused | None = None
        self.milliseconds, self._ended = 0.0, float("inf")
        self._service, self._route, self._token, self._options = service(), route, token, options

    def run(self) -> None:
        began = time.monotonic()
        try:
            self.reply = self._service.call("POST", self._route, self._token, **self._options)
        except Refused as refused:
            self.refused = refused
        self._ended = time.monotonic()
        self.milliseconds = 1000 * (self._ended - began)

    def is_for(self, given: str, options: dict[str, Any]) -> bool:
        same = (options.get(part) == self._options.get(part) for part in ("params", "files"))
        return given == self.given and all(same)

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self._ended < DOUBLE_CLICK_SECONDS


def service() -> Service:
    return _service_at(os.environ.get("APP_API_URL", "http://127.0.0.1:8000"))


@st.cache_resource(show_spinner=False)
def _service_at(url: str) -> Service:
    return Service(url)
