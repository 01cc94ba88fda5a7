"""Telling an error from a mention of one: quoted source code, or a user's prompt."""

import re

from servinglab.diagnose.window import Window

# A traceback's line of source, plain or numbered by IPython or rich.
SOURCE_LINE = re.compile(
    (
        r"(?: |\||│)*(?:(?:-+>|❱) *\d+ |\d+ +│|(?<=  )\d+ (?:  |[a-z_#\"'])"
        r"|except [\w.(, ]+\)?(?: as \w+)?:|(?:el)?if (?:not )?[\"']|assert .{0,200}, f?[\"']"
        r"|raise [\w.]+(?:\(| from |$)|\w*(?:msg|message) \+?= |f[\"'])"
    ).encode()
)
# Where a paste has lost its line breaks, the error follows the source on the same line.
_MESSAGE = re.compile(rb"[^\n]{0,2000}?(?:Error|Exception): [\w\[]")
# Matched without layout, so that a statement may be wrapped or may span numbered lines.
_LAYOUT = b" \t\n|" + bytes(range(128, 256))
_OPEN_STRING = re.compile(
    rb"(?:raise[\w.]{1,60}|logger\.\w{1,9}|warnings\.warn)\((?:[\d>-]{0,9}\w{1,12}=)?"
    rb"""(?:[\d>-]{0,9}f?"[^"]{0,200}"\+?){0,8}[\d>-]{0,9}f?(?:"[^"]{0,200}|'[^']{0,200})$"""
)
# vLLM logs what users wrote and what the model answered between these marks.
_CONVERSATION = [
    (b"prompt:", b"samplingparams"),
    (b"output:", b"output_token_ids"),
]
_LONGEST_PROMPT = 6000


def is_quoted(window: Window, start: int) -> bool:
    at = window.text_offset(start)
    begin = window.line_start(at)
    if SOURCE_LINE.match(window.text, begin) and not _MESSAGE.match(window.text, begin, at + 40):
        return True
    if _OPEN_STRING.search(window.text[max(0, at - 1000) : at].translate(None, _LAYOUT)):
        return True
    before = window.squashed[max(0, start - _LONGEST_PROMPT) : start]
    after = window.squashed[start : start + _LONGEST_PROMPT]
    return any(
        before.rfind(opening) > before.rfind(closing) and closing in after.split(opening)[0]
        for opening, closing in _CONVERSATION
    )
