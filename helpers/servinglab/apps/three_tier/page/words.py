"""The page's sentences, in the visitor's language."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st

LANGUAGES = {"en": "English", "ko": "한국어", "id": "Bahasa Indonesia"}


def texts() -> Any:
    return _read(st.session_state.language)


def say(key: str, **facts: Any) -> str:
    return str(texts()[key].format(**facts))


def worded(label: str) -> str:
    return str(texts()["labels"].get(label, label))


@cache
def _read(language: str) -> Any:
    return json.loads(Path(__file__).with_name(f"{language}.json").read_bytes())
