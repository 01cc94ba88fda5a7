"""Works through a lab's solution as a learner would, with each mistake before its answer."""

import ast

from nbformat.v4 import new_code_cell

from mistakes import MISTAKES
from servinglab.book.execute import execute
from servinglab.book.source import read_cells, with_answers, without_answers
from servinglab.drills.cases import BY_CHAPTER
from support import ROOT

IN_ENGLISH = """
with __import__("servinglab.i18n").i18n.speaking("en"):
    _outcome = ({check}
    )
_outcome.status, _outcome.message
"""
DRILL_MISTAKES = """
__import__("runpy").run_path({file!r})["name_the_cause_and_mend_wrongly"]({drill})
"""


def is_made_of_drills(chapter):
    return f"{chapter.number:02}" in BY_CHAPTER


def attempts(chapter):
    """The exercise, the answer, its check, and the status and words to expect."""
    cells = {cell.id: cell for cell in read_cells(chapter.source / "lab.py")}
    checks = {c.id.removesuffix("-check"): c.text for c in cells.values() if "check" in c.tags}
    assert 3 <= len(checks) <= 5
    assert {mistake[0] for mistake in MISTAKES[chapter.name]} == set(checks)
    for exercise, check in checks.items():
        yield exercise, without_answers(cells[exercise]), check, "not_attempted", ""
    for exercise, right, wrong, hint in MISTAKES[chapter.name]:
        solution = with_answers(cells[exercise])
        assert right in solution
        yield exercise, solution.replace(right, wrong, 1), checks[exercise], "wrong", hint


def work_through(chapter, notebook, subtests):
    """Returns the finished run. Exercises that were taken out of `notebook` are not attempted."""
    if is_made_of_drills(chapter):
        return _work_through_drills(notebook)
    present = {cell.id for cell in notebook.cells}
    expected = {}
    for exercise, answer, check, *outcome in (a for a in attempts(chapter) if a[0] in present):
        verdict = new_code_cell(IN_ENGLISH.format(check=check), id=f"{exercise}-{len(expected)}")
        solved = [cell.id for cell in notebook.cells].index(exercise)
        notebook.cells[solved:solved] = [new_code_cell(answer), verdict]
        expected[verdict.id] = outcome
    done = execute(notebook)
    assert not done.error, done.error
    shown = {cell.id: cell.get("outputs") for cell in done.notebook.cells}
    for name, (status, hint) in expected.items():
        with subtests.test(f"{name}: {hint}"):
            [result] = (out for out in shown[name] if out.output_type == "execute_result")
            found, message = ast.literal_eval(result.data["text/plain"])
            assert (found, hint in message) == (status, True), message
    done.raise_if_failed()
    assert done.checks()["passed"] == len({each[0] for each in MISTAKES[chapter.name]} & present)
    return done


def _work_through_drills(notebook):
    starts = [cell for cell in notebook.cells if " = drills.start(" in cell.source]
    for cell in starts:
        file, drill = str(ROOT / "tests/drill_mistakes.py"), cell.source.partition(" = ")[0]
        cell.source += DRILL_MISTAKES.format(file=file, drill=drill)
    done = execute(notebook)
    done.raise_if_failed()
    assert done.checks()["passed"] == len(starts) >= 3
    return done
