"""Widgets whose values are in the visit, since Streamlit forgets a widget that is not drawn."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from .visit import Visit
from .words import say


def text(visit: Visit, name: str, label: str) -> str:
    kept = visit.inputs.get(name, "")
    st.text_area(label, kept, **_bound(visit, name, visit.key(name)))
    return kept


def view(visit: Visit, views: list[str]) -> str:
    chosen = visit.inputs.get("view", "")
    chosen, names = chosen if chosen in views else views[0], {each: say(each) for each in views}
    st.radio(
        say("view"),
        views,
        views.index(chosen),
        format_func=names.__getitem__,
        horizontal=True,
        label_visibility="collapsed",
        **_bound(visit, "view", visit.key(f"view-{[*names.values()]}"), visit.start_view),
    )
    return chosen


def model(visit: Visit, kind: str, models: list[dict[str, Any]]) -> dict[str, str]:
    """The first model in its newest version, until the user chooses. Nothing else changes it."""
    offered = {each["name"]: each["versions"] for each in models if each["kind"] == kind}
    left, right = st.columns(2)
    with left:
        name = _choice(visit, f"model of {kind}", say("model"), list(offered))
    loaded = [str(version) for version in reversed(offered.get(name, []))]
    with right:
        version = _choice(visit, f"version of {name}", say("version"), loaded)
    notice = st.empty()  # Always there, so that the widgets below keep their places.
    if loaded and version not in loaded:
        notice.warning(say("unknown_version"))
    return {"model": name, "version": version}


def picture(visit: Visit) -> tuple[str, bytes] | None:
    """The file's name and content."""
    key = visit.key("upload")

    def keep() -> None:
        file = st.session_state[key]
        visit.picture = (file.name, file.getvalue()) if file else None

    def drop() -> None:
        visit.picture = None

    # No filter on extensions: the service looks at the content.
    shown = st.file_uploader(say("choose_picture"), key=key, on_change=keep)
    row = st.container(horizontal=True, vertical_alignment="center")
    if visit.picture and not shown:  # No program can put a file back into that widget.
        row.text(visit.picture[0])
        row.button(say("remove"), on_click=drop)
    return visit.picture


def _choice(visit: Visit, name: str, label: str, offered: list[str]) -> str:
    if offered:
        visit.inputs.setdefault(name, offered[0])
    chosen = visit.inputs.get(name, "")
    options = offered if chosen in offered or not chosen else [chosen, *offered]
    st.selectbox(
        label,
        options,
        options.index(chosen) if chosen else None,
        placeholder=say("not_loaded"),
        **_bound(visit, name, visit.key(f"{name}-{options}")),
    )
    return chosen


def _bound(
    visit: Visit, name: str, key: str, then: Callable[[], None] = lambda: None
) -> dict[str, Any]:
    def keep() -> None:
        visit.inputs[name] = st.session_state[key] or ""
        then()

    return {"key": key, "on_change": keep}
