"""The history, a page at a time. An entry is a card, since a table's columns do not fit a phone."""

import html
from typing import Any

import streamlit as st

from .calls import Refused
from .results import source
from .visit import Visit
from .words import say, worded

PAGE = 20


def history_view(visit: Visit) -> None:
    before = {"before": visit.pages[-1]} if visit.pages else {}
    entries = visit.call("GET", "/history", params={"limit": PAGE + 1} | before)
    if not entries and visit.pages:  # The last entry of this page was deleted.
        visit.pages.pop()
        st.rerun()
    if not entries:
        st.info(say("no_history"))
        return
    with st.container(horizontal=True):
        if len(entries) > PAGE or visit.pages:
            newer, older = visit.pages[:-1], [*visit.pages, entries[:PAGE][-1]["id"]]
            _turn(visit, "newer", newer, possible=bool(visit.pages))
            _turn(visit, "older", older, possible=len(entries) > PAGE)
        sent = [each.given for each in visit.predictions.values()]
        _delete(visit, "/history", "delete_all", sent + [entry["input"] for entry in entries])
    for entry in entries[:PAGE]:
        with st.container(border=True, gap="xsmall"):
            _card(entry)
            with st.container(horizontal=True):
                _delete(visit, f"/history/{entry['id']}", "delete", [entry["input"]])


def _card(entry: dict[str, Any]) -> None:
    about = f"{entry['at'][:16].replace('T', ' ')} UTC · {source(entry)}"
    lines = {"given": entry["input"], "verdict": worded(entry["answer"]), "aside": about}
    st.html("".join(f'<p class="{kind}">{html.escape(line)}</p>' for kind, line in lines.items()))


def _turn(visit: Visit, label: str, pages: list[int], *, possible: bool) -> None:
    def turn() -> None:
        visit.pages, visit.deleting = pages, ""

    st.button(say(label), disabled=not possible, on_click=turn)


def _delete(visit: Visit, route: str, label: str, inputs: list[str]) -> None:
    def ask_about(route: str) -> None:
        visit.deleting = route

    if visit.deleting != route:
        st.button(say(label), key=f"delete {route}", on_click=ask_about, args=[route])
        return
    # "Cancel" takes the first button's place, so that a double click deletes nothing.
    st.button(say("cancel"), on_click=ask_about, args=[""])
    if st.button(say(f"{label}_confirm"), key=f"confirm {route}", type="primary"):
        visit.deleting = ""
        try:
            visit.call("DELETE", route)
        except Refused as refused:
            if refused.code == "not_erased":
                visit.forget(inputs)
            if refused.code != "unknown_entry":  # Then another tab was first.
                raise
        visit.forget(inputs)
        st.rerun()
