"""Carries the login and the input over a reload, in the browser tab's `sessionStorage`.

A cookie would be sent to every port of the host, and so to other users' servers on a shared
machine. An address ends up in the browser's history and in logs.
"""

import secrets
from pathlib import Path

import streamlit as st
from pydantic import BaseModel, Field, ValidationError

from . import visit as visits
from .calls import MODELS_SECONDS, Refused

SCRIPT = Path(__file__).with_suffix(".js").read_text()


class Found(BaseModel):
    """What the browser says that it holds."""

    name: str = ""
    token: str = Field(default="", pattern=r"^[A-Za-z0-9_-]*$")
    inputs: dict[str, str] = {}
    logged_out: bool = False  # since then, in any tab


def has_answered() -> bool:
    return "browser_answered" in st.session_state


def synchronise() -> None:
    """Ask a newly opened page what it holds. After that, tell it what to hold."""
    visit = visits.current()
    kept = {"name": visit.name, "token": visit.token, "inputs": visit.inputs}
    data = {
        # New each time, so that the browser answers again if a click overtook its answer.
        "asking": None if has_answered() or visit.name else secrets.token_hex(4),
        "kept": kept if visit.name else None,
        "texts": visits.TEXTS,
    }
    mount = st.components.v2.component("three_tier_storage", js=SCRIPT)
    mount(key="storage", data=data, on_found_change=lambda: take(st.session_state.storage.found))


def take(answer: object) -> None:
    try:
        found = Found.model_validate(answer)
    except ValidationError:
        found = Found()
    if found.logged_out:
        visits.log_out(found.token)
    elif found.name and not visits.current().name:
        visit = visits.resume(found.name, found.token, found.inputs)
        try:
            if visit.token:
                visit.call("GET", "/history", params={"limit": 1}, timeout=MODELS_SECONDS)
        except Refused as refused:
            if refused.code == "not_logged_in":  # An outage is no reason to end a login.
                visits.expire(visit)
    st.session_state.browser_answered = True
