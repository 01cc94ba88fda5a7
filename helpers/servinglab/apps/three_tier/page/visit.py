"""All that the page holds of one person, in one object, so that logging out drops all of it."""

import secrets
import threading
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from .calls import SESSION_SECONDS, Prediction, service

TEXTS = ("text", "question")
MOST_REMEMBERED = 64  # logins whose picture and answers outlast a reload
_starting = threading.Lock()


@dataclass
class Visit:
    name: str = ""
    token: str = ""  # With a name and no token, the session has ended and the input waits.
    inputs: dict[str, str] = field(default_factory=dict)  # the texts and the choices
    picture: tuple[str, bytes] | None = None
    predictions: dict[str, Prediction] = field(default_factory=dict)  # each route's latest
    questions_asked: int = 0
    pages: list[int] = field(default_factory=list)  # of the history: the id that each comes before
    deleting: str = ""  # the route that waits for a confirmation
    _id: str = field(default_factory=lambda: secrets.token_hex(4))

    def key(self, widget: str) -> str:
        """The next person gets other widgets, so Streamlit has no value of this one's to show."""
        return f"{widget}-{self._id}"

    def call(self, method: str, route: str, **options: Any) -> Any:
        return service().call(method, route, self.token, **options)

    def prediction(
        self, route: str, given: str, *, pressed: bool, retry: bool = True, **options: Any
    ) -> Prediction | None:
        """The prediction for this very input. A press starts one, unless it is a double click.

        With `retry`, a press that follows a refusal always counts.
        """
        with _starting:
            last = self.predictions.get(route)
            if last and not last.is_for(given, options):
                last = None
            if pressed and (not last or not last.is_recent or (last.refused and retry)):
                last = self.predictions[route] = Prediction(route, self.token, given, options)
                last.start()
            return last

    def start_view(self) -> None:
        """Old refusals and half-made decisions are not brought along."""
        self.pages, self.deleting = [], ""
        for route, prediction in list(self.predictions.items()):
            if prediction.refused:
                self.predictions.pop(route, None)

    def forget(self, deleted: list[str]) -> None:
        """What has left the history must not stay in a field, or in an answer."""
        gone = {unicodedata.normalize("NFC", given) for given in deleted}

        def is_gone(given: str) -> bool:
            return unicodedata.normalize("NFC", given) in gone

        self.inputs |= {name: "" for name in TEXTS if is_gone(self.inputs.get(name, ""))}
        if self.picture and is_gone(self.picture[0]):
            self.picture = None
        self.predictions.clear()


def current() -> Visit:
    visit: Visit = st.session_state.setdefault("visit", Visit())
    if visit.token in service().logged_out:  # in a copy of this tab
        visit = st.session_state.visit = Visit()
    if visit.token:
        _latest(visit.token)[:] = [visit]
    return visit


def log_in(name: str, password: str) -> None:
    token = service().call("POST", "/login", json={"name": name, "password": password})["token"]
    if current().name != name:
        st.session_state.visit = Visit(name)
    current().token = token


def log_out(token: str) -> None:
    """It needs no answer from the service."""
    service().log_out(token)
    _latest.clear(token)
    st.session_state.visit = Visit()


def expire(visit: Visit) -> None:
    _latest.clear(visit.token)
    visit.token, visit.predictions = "", {}


def resume(name: str, token: str, inputs: dict[str, str]) -> Visit:
    """Go on after a reload. The picture and the answers never left this process."""
    visit = Visit(name, token, inputs)
    for earlier in _latest(token) if token else []:
        visit.picture, visit.predictions = earlier.picture, earlier.predictions
    visit.start_view()
    st.session_state.visit = visit
    return current()


@st.cache_resource(ttl=SESSION_SECONDS, max_entries=MOST_REMEMBERED, show_spinner=False)
def _latest(token: str) -> list[Visit]:
    """A place for the visit that last used this token."""
    return []
