"""Works through a lab's solution as a learner would, with other answers before each of ours."""

import ast

import tomllib
from nbformat.v4 import new_code_cell

from servinglab.book.execute import execute
from servinglab.book.source import read_cells, with_answers, without_answers
from servinglab.drills.cases import by_chapter
from servinglab.paths import read_source
from support import ROOT

# An answer may import or define anything, so each gets its own copy of the notebook's names.
ATTEMPT = """
_names = dict(globals())
exec({answer!r}, _names)
with __import__("servinglab.i18n").i18n.speaking("en"):
    _outcome = eval({check!r}, _names)
_outcome.status, _outcome.message
"""
DRILL_MISTAKES = """
__import__("runpy").run_path({file!r})["name_the_cause_and_mend_wrongly"]({drill})
"""


def attempts(chapter):
    """The exercise, the answer, its check, the status and words to expect, and a label."""
    cells = {cell.id: cell for cell in read_cells(chapter.source / "lab.py")}
    checks = {c.id.removesuffix("-check"): c.text for c in cells.values() if "check" in c.tags}
    written = tomllib.loads(read_source(chapter.source / "answers.toml"))
    drills = {case.name for case in by_chapter().get(chapter, [])}
    assert written.keys() >= checks.keys(), "answers.toml needs an answer for each exercise"
    assert written.keys() <= {*checks, *drills}, "answers.toml names an unknown exercise or drill"
    for exercise, check in checks.items():
        kinds, solution = written[exercise], with_answers(cells[exercise])
        assert kinds.keys() <= {"right", "wrong", "wrong-fix" if exercise in drills else "mistake"}
        for kind, status in (("right", "passed"), ("wrong", "wrong")):
            for answer in kinds.get(kind, []):
                yield exercise, answer["code"], check, status, "", answer["why"]
        if exercise not in drills:
            yield exercise, without_answers(cells[exercise]), check, "not_attempted", "", "stub"
        for mistake in kinds.get("mistake", []):
            assert mistake["old"] in solution
            answer = solution.replace(mistake["old"], mistake["new"], 1)
            yield exercise, answer, check, "wrong", mistake["hint"], mistake["hint"]


def work_through(chapter, notebook, subtests):
    """Returns the finished run. Exercises that were taken out of `notebook` are not attempted."""
    for cell in (cell for cell in notebook.cells if " = drills.start(" in cell.source):
        file, drill = str(ROOT / "tests/support/drill_mistakes.py"), cell.source.partition(" = ")[0]
        cell.source += DRILL_MISTAKES.format(file=file, drill=drill)
    present = {cell.id for cell in notebook.cells}
    expected = {}
    for exercise, answer, check, *outcome in (a for a in attempts(chapter) if a[0] in present):
        name = f"{exercise}-{len(expected)}"
        solved = [cell.id for cell in notebook.cells].index(exercise)
        attempt = new_code_cell(ATTEMPT.format(answer=answer, check=check), id=name)
        notebook.cells.insert(solved, attempt)
        expected[name] = outcome
    done = execute(notebook)
    assert not done.error, done.error
    shown = {cell.id: cell.get("outputs") for cell in done.notebook.cells}
    for name, (status, hint, label) in expected.items():
        with subtests.test(f"{name}: {label}"):
            [result] = (out for out in shown[name] if out.output_type == "execute_result")
            found, message = ast.literal_eval(result.data["text/plain"])
            assert (found, hint in message) == (status, True), message
    done.raise_if_failed()
    assert done.checks()["passed"] == sum(name.endswith("-check") for name in present)
    return done
