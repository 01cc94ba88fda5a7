"""`diagnose_log`, and how its answer reads in a terminal and in a notebook."""

import io
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from servinglab.chapters import all_chapters
from servinglab.diagnose.cleaning import plain, without_prefixes
from servinglab.diagnose.decoding import pieces_of_file, pieces_of_text
from servinglab.diagnose.notebook import outputs_if_notebook
from servinglab.diagnose.rule import Rank, Rule
from servinglab.diagnose.safety import shown
from servinglab.diagnose.scan import Proof, scan
from servinglab.diagnose.suspects import Suspects
from servinglab.display import Output, card, show
from servinglab.errors import BadInputError
from servinglab.i18n import _


@dataclass(frozen=True)
class Finding:
    """One cause, with the line of the log that proves it."""

    cause: str
    evidence: str
    why: str
    fix: str
    chapter: str


class Diagnosis:
    """What a log shows. `suspects` holds its likeliest lines if the root cause is not known."""

    def __init__(self, proofs: Sequence[Proof], suspects: Sequence[str], *, empty: bool) -> None:
        self.proofs = tuple(proofs)
        self._empty = empty
        known = any(proof.rule.rank != Rank.WRAPPER for proof in proofs)
        evidence = {proof.evidence for proof in proofs}
        self.suspects = [] if known else [line for line in suspects if line not in evidence]

    @property
    def findings(self) -> list[Finding]:
        """One for each cause, with the root first, in the current language."""
        return [
            Finding(each.rule.cause, each.evidence, each.why(), each.fix(), _chapter_for(each.rule))
            for each in self.proofs
        ]

    @property
    def causes(self) -> list[str]:
        return [proof.rule.cause for proof in self.proofs]

    def __repr__(self) -> str:
        return f"<Diagnosis {self.causes}>"

    def __str__(self) -> str:
        return str(self._render().data["text/plain"])

    def _ipython_display_(self) -> None:
        show(self._render)

    def _render(self) -> Output:
        # The log's own words go only into `code`, where neither Markdown nor MathJax reads them.
        cards = [
            card(text, tone=tone, code="\n".join(f"> {line}" for line in lines)).data
            for text, tone, lines in self._sections()
        ]
        joints = {"text/html": '<div style="height:.5em"></div>', "text/plain": "\n\n"}
        return Output({kind: joints[kind].join(each[kind] for each in cards) for kind in joints})

    def _sections(self) -> Iterator[tuple[str, str, list[str]]]:
        for number, finding in enumerate(self.findings):
            name = {"cause": finding.cause, "chapter": finding.chapter}
            if number == 0:
                headline = _("Cause: `{cause}` (chapter {chapter})", **name)
            else:
                headline = _("Also in the log: `{cause}` (chapter {chapter})", **name)
            text = "\n".join([headline, finding.why, _("Fix: {fix}", fix=finding.fix)])
            yield text, "idle" if number else "bad", [finding.evidence]
        if self.suspects and self.proofs:
            yield _("These lines are the likeliest to hold the reason:"), "info", self.suspects
        elif self.suspects:
            text = _("No known cause matches this log. These lines are the likeliest to matter:")
            yield text, "info", self.suspects
        elif self._empty:
            yield (
                _("The log is empty. Servers often write to standard error: add `2>&1`."),
                "idle",
                [],
            )
        elif not self.proofs:
            yield _("Nothing in this log looks wrong."), "good", []


def diagnose_log(log: str | bytes | os.PathLike[str] | BaseException) -> Diagnosis:
    """Find what went wrong in `log`: a log's text or bytes, a `Path` to a file, or an exception.

    Returns a diagnosis that displays itself, with secrets hidden. It has `causes`, root first, and
    `findings`, each with `evidence`, `why` and `fix`. If no cause is known, see its `suspects`.
    """
    if isinstance(log, os.PathLike):
        try:
            with open(log, "rb") as file:
                return diagnose_stream(file)
        except OSError as error:
            where = {"path": shown(os.fsdecode(log)), "reason": error.strerror or error}
            raise BadInputError(_("Cannot read the log {path}: {reason}", **where)) from None
    if isinstance(log, BaseException):
        log = "".join(traceback.format_exception(log))
    if isinstance(log, str):
        return _diagnose(pieces_of_text(log))
    if isinstance(log, bytes):
        return diagnose_stream(io.BytesIO(log))
    kind = type(log).__name__
    raise BadInputError(_("Give a log's text, a `Path` or an exception, not {kind}.", kind=kind))


def diagnose_stream(stream: io.BufferedIOBase) -> Diagnosis:
    """Diagnose an open file or a pipe, which is read once and then closed."""
    return _diagnose(pieces_of_file(stream))


def _diagnose(pieces: Iterable[bytes]) -> Diagnosis:
    # NUL pads a rotated log. It is also every other byte of what PowerShell's `>>` adds to one.
    text = outputs_if_notebook(piece.replace(b"\0", b"") for piece in pieces)
    suspects = Suspects()
    proofs = scan(map(without_prefixes, suspects.watch(plain(text))))
    return Diagnosis(proofs, suspects.lines(), empty=not suspects.saw_text)


def _chapter_for(rule: Rule) -> str:
    """Return the number of the chapter that `diagnoses` the rule's family of servers."""
    # The diagnoser runs on Python 3.10, which has no TOML parser.
    listed = re.compile(rf"""^diagnoses *= *\[[^]]*["']{rule.family}["']""", re.MULTILINE)
    for chapter in all_chapters():
        for about in chapter.source.glob("chapter.toml"):
            if listed.search(about.read_text("utf-8-sig", "replace")):
                return f"{chapter.number:02}"
    return "?"
