"""A chapter's `ko.md` or `id.md`: its prose, keyed by cell and by the English it follows."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from servinglab.book.source import Cell, prose_fingerprint
from servinglab.errors import BookError
from servinglab.paths import read_source

_HEADER = re.compile(r"^<!-- ((?:lesson|lab)/[a-z0-9-]+) (\w+) --> *$", re.MULTILINE)
_FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
_INLINE = re.compile(r"`[^`]+`")
_LINK = re.compile(r"\]\(([^)]+)\)")
_BOLD = re.compile(r"\*\*(.+?)\*\*(.?)")


@dataclass(frozen=True)
class Passage:
    follows: str  # the hash of the English that it translates
    text: str


def read_passages(path: Path) -> dict[str, Passage]:
    if not path.is_file():
        return {}
    _preamble, *parts = _HEADER.split(read_source(path))
    passages = {}
    for key, follows, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if key in passages:
            raise BookError(f"{path}: {key} appears twice")
        passages[key] = Passage(follows, text.strip())
    return passages


def up_to_date(english: Mapping[str, Cell], passages: Mapping[str, Passage]) -> dict[str, Passage]:
    """The passages that translate the English as it is now."""
    return {
        key: passage
        for key, passage in passages.items()
        if key in english and passage.text and passage.follows == prose_fingerprint(english[key])
    }


def problems(english: Mapping[str, Cell], passages: Mapping[str, Passage]) -> Iterator[str]:
    for key in sorted(passages.keys() - english.keys()):
        yield f"{key} has no English cell; remove it"
    for key, cell in english.items():
        header = f"<!-- {key} {prose_fingerprint(cell)} -->"
        passage = passages.get(key)
        if passage is None or not passage.text:
            yield f"{key} is not translated; add it under {header}"
        elif passage.follows != prose_fingerprint(cell):
            yield f"{key} is stale; bring it up to date, then head it {header}"
        elif differing := _verbatim(cell.text) ^ _verbatim(passage.text):
            yield f"{key}: code or links differ from the English: {', '.join(sorted(differing))}"
        elif broken := _broken_bold(passage.text):
            yield f"{key}: **{broken}** will show its asterisks; end the bold on a letter"


def _verbatim(text: str) -> set[str]:
    """The code and the link targets, which a translation must not change."""
    inline = (" ".join(span.split()) for span in _INLINE.findall(_FENCED.sub("", text)))
    return {*_FENCED.findall(text), *inline, *_LINK.findall(text)}


def _broken_bold(text: str) -> str:
    """CommonMark does not close bold between punctuation and a letter, such as a particle."""
    for inside, after in _BOLD.findall(_FENCED.sub("", text)):
        if not inside[-1].isalnum() and after.isalnum():
            return str(inside)
    return ""
