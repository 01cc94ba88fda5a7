"""Showing an answer, or the reason why there is none."""

import html
from typing import Any

import altair
import streamlit as st

from .calls import Prediction, Refused
from .visit import Visit, expire
from .words import say, texts, worded


def show(visit: Visit, prediction: Prediction) -> None:
    with st.spinner(say("waiting")):
        prediction.join()
    if prediction.refused:
        complain(visit, prediction.refused)
        return
    reply = prediction.reply
    if reply["top"]:
        answer = f"{worded(reply['answer'])} ({reply['probability']:.0%})"
        st.html(f'<p class="answer">{html.escape(answer)}</p>')
    else:
        st.text(reply["answer"])
    st.html(f'<p class="aside">{html.escape(source(reply))}</p>')
    if reply.get("cut_short"):
        st.warning(say("cut_short"))
    if reply.get("unread"):
        st.warning(say("partly_read"))
        _name_unread(reply)
    if "preview" in reply:
        left, right = st.columns([1, 2])
        left.image(reply["preview"], say("seen"))
        with right:
            _chart(reply["top"])
    elif reply["top"]:
        _chart(reply["top"])
    with st.expander(say("timings")):
        _timings(reply["timings_ms"], prediction.milliseconds)


def complain(visit: Visit, refused: Refused) -> None:
    if refused.code == "not_logged_in":
        expire(visit)
        st.rerun()
    st.error(say(refused.code if refused.code in texts() else "failed", **refused.facts))
    _name_unread(refused.facts)


def source(reply: dict[str, Any]) -> str:
    """Which model answered."""
    return say("model_version", **reply) if reply["version"] else str(reply["model"])


def _name_unread(about: dict[str, Any]) -> None:
    if about.get("unread"):
        st.text(say("unread", words=", ".join(about["unread"])))


def _chart(top: list[dict[str, Any]]) -> None:
    rows = [row | {"label": worded(row["label"])} for row in top]
    scale, axis = altair.Scale(domain=[0, 1]), altair.Axis(format="%", tickCount=5)
    bars = altair.Chart({"values": rows}, height=altair.Step(32)).mark_bar(color="#0072b2")
    x = altair.X("probability:Q", title=say("probability"), scale=scale, axis=axis)
    st.altair_chart(bars.encode(x=x, y=altair.Y("label:N", title=None, sort=None)))


def _timings(spent: dict[str, float], whole: float) -> None:
    spent = {"transport": whole - sum(spent.values())} | spent
    head = "".join(f"<th>{html.escape(say(key))}</th>" for key in ("stage", "ms"))
    rows = "".join(
        f"<tr><td>{html.escape(texts()['stages'][stage])}</td><td>{ms:.1f}</td></tr>"
        for stage, ms in spent.items()
    )
    st.html(f'<table class="rows"><tr>{head}</tr>{rows}</table>')
