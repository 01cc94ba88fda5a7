"""Making a piece of a log safe to show: no secrets, and nothing that steers a terminal."""

import unicodedata

from servinglab.diagnose.credentials import hidden

LONGEST_EVIDENCE = 600
LEAD_IN = 1000  # How far before a line a secret in it may begin.
_LONGEST_LINE = 5000  # What lies further past `around` is neither searched nor shown.


def shown(text: str, around: int = 0, *, before: str = "") -> str:
    """One line of bounded length, which keeps the character at `around`.

    `before` is the log's text up to this line, which may hold a secret's label or its beginning.
    """
    before = _unwrapped(before, len(text))
    text, head = (_safe(text[:end], before) for end in (around + _LONGEST_LINE, around))
    if len(text) <= LONGEST_EVIDENCE:
        return text
    start = max(0, min(len(head) - LONGEST_EVIDENCE // 4, len(text) - LONGEST_EVIDENCE))
    end = start + LONGEST_EVIDENCE
    kept = text[start:end]
    kept = "…" + kept[1:] if start else kept
    return kept[:-1] + "…" if end < len(text) else kept


def _unwrapped(before: str, next_length: int) -> str:
    """Joins the rows that a terminal cut at its edge, which shows in their equal length."""
    *rows, last = before.split("\n")
    lengths = [*map(len, rows), len(last) + next_length]
    width = max(map(len, rows), default=0)
    if lengths.count(width) < 2 and width not in (80, 120):  # the usual widths need no proof
        return before
    return "".join(row if len(row) == width else f"{row}\n" for row in rows) + last


def _safe(text: str, before: str) -> str:
    if not text.isprintable():
        spaced = (" " if character.isspace() else character for character in text)
        text = "".join(each for each in spaced if unicodedata.category(each)[0] != "C")
    return hidden(text, before=before).strip(" |│")
