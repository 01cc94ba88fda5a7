"""The top tier. Streamlit runs this file from top to bottom after every click.

Users' text goes through `st.text` or `html.escape`, since most other Streamlit elements read
Markdown.
"""

import sys
from pathlib import Path

import streamlit as st

HERE = Path(__file__).resolve().parent
if not __package__:  # Streamlit runs this file as a script. PEP 366 lets one import its package.
    __package__ = f"{HERE.parent.name}.{HERE.name}"
    if str(HERE.parents[1]) not in sys.path:
        sys.path.append(str(HERE.parents[1]))

# ruff: noqa: E402
from . import fields, results, storage
from .calls import Prediction, Refused, service
from .entries import history_view
from .visit import Visit, current, log_in, log_out
from .words import LANGUAGES, say

# After a reload, the browser needs a moment to say that someone is logged in.
LATE_LOGIN = """@keyframes late { from, to { visibility: hidden } }
[data-testid="stForm"] { animation: late 2s }"""
state = st.session_state


def picture_view(visit: Visit) -> Prediction | None:
    chosen = fields.model(visit, "picture", service().offer["models"]) | {"preview": "true"}
    picture = fields.picture(visit)
    st.caption(say("picture_note"))
    pressed = st.button(say("classify"), type="primary", disabled=picture is None)
    if picture is None:
        return None
    return visit.prediction(
        "/classify/picture", picture[0], pressed=pressed, params=chosen, files={"file": picture}
    )


def text_view(visit: Visit) -> Prediction | None:
    chosen = fields.model(visit, "text", service().offer["models"])
    text = fields.text(visit, "text", say("write_text"))
    pressed = st.button(say("classify"), type="primary")
    return visit.prediction(
        "/classify/text", text, pressed=pressed, params=chosen, json={"text": text}
    )


def question_view(visit: Visit) -> Prediction | None:
    text = fields.text(visit, "question", say("write_question"))
    # Each question gets a new box, so a tick can never carry over to the next.
    cleared = st.checkbox(say("cleared"), key=visit.key(f"cleared-{visit.questions_asked}"))
    pressed = st.button(say("ask"), type="primary")
    body = {"text": text, "regulated": not cleared}
    prediction = visit.prediction("/ask", text, pressed=pressed, retry=cleared, json=body)
    if pressed:
        visit.questions_asked += 1
        st.rerun()
    return prediction


def login_view(visit: Visit) -> None:
    notice = st.empty()
    if visit.name:
        notice.warning(say("not_logged_in"))
    with st.form("login"):
        name = st.text_input(say("name"), key=visit.key("name"))
        password = st.text_input(say("password"), type="password", key=visit.key("password"))
        sent = st.form_submit_button(say("log_in"), type="primary")
    if sent:
        log_in(name.strip(), password)
        st.rerun()


def main_view(visit: Visit) -> None:
    left, right = st.columns([4, 1])
    # Before any call to the service, which may be down.
    right.button(say("log_out"), "log_out", width="stretch", on_click=log_out, args=[visit.token])
    reachable, offer = service().refresh_offer(), service().offer
    kinds = dict.fromkeys(model["kind"] for model in offer["models"])
    with left:
        view = fields.view(visit, [*kinds, *["question"] * offer["upstream"], "history"])
    views = {"picture": picture_view, "text": text_view, "question": question_view}
    prediction = views[view](visit) if view in views else None
    if prediction:
        results.show(visit, prediction)
    elif not reachable:
        st.error(say("api_down"))
        st.button(say("try_again"))
    elif view == "history":
        history_view(visit)


def change_language() -> None:
    state.language = st.query_params["lang"] = state.language_menu  # The address outlasts a reload.


st.set_page_config(page_title="three_tier")
style = (HERE / "style.css").read_text() + ("" if storage.has_answered() else LATE_LOGIN)
st.html(f"<style>{style}</style>")
storage.synchronise()
if "language" not in state:
    asked = st.query_params.get("lang") or (st.context.locale or "")[:2]
    state.language = asked if asked in LANGUAGES else "en"
heading, menu = st.columns([3, 1], vertical_alignment="bottom")
heading.title(say("title"), anchor=False)
menu.selectbox(
    ":material/translate:",
    list(LANGUAGES),
    list(LANGUAGES).index(state.language),
    format_func=LANGUAGES.__getitem__,
    key="language_menu",
    on_change=change_language,
)
visitor = current()
try:
    (main_view if visitor.token else login_view)(visitor)
except Refused as refused:
    results.complain(visitor, refused)
