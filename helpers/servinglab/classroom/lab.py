"""Our own lab, taken apart into start cells, stubs and checks."""

import ast
from dataclasses import dataclass
from functools import cache

from servinglab.book.progress import exercises_of
from servinglab.book.source import Cell, read_cells, with_answers, without_answers
from servinglab.chapters import Chapter
from servinglab.classroom.inside import ANSWER
from servinglab.classroom.statements import statements_in

# An answer of more syntax nodes than this is unlikely to equal ours by chance.
_TELLING_NODES = 60


@dataclass(frozen=True)
class Exercise:
    name: str
    outcome: str  # its name in a check's saved output
    setup: tuple[str, ...]  # our cells that must have run
    answers: frozenset[str]  # the names that the learner fills in
    callee: str  # check.waste
    argument: str  # the check's first argument, which is the answer
    check: str  # the call, with ANSWER in that place
    solution: frozenset[str]  # our statements that differ from the stubs
    is_long: bool


class Lab:
    """The cell `NAME` holds the answer that `NAME-check` judges."""

    def __init__(self, chapter: Chapter) -> None:
        cells = {cell.id: cell for cell in read_cells(chapter.source / "lab.py") if cell.is_code}
        outcomes = exercises_of(chapter)
        self.exercises: list[Exercise] = []
        self.stubs: set[str] = set()  # the statements of the untouched answer cells
        self.provided: set[str] = set()  # those of our other cells
        self.given: set[str] = set()  # the names that those bind
        # The names that are never the learner's: the checks, the servers and their model.
        self.fixed = {"MODEL", "SERVER_URL"}
        setup: dict[str, str] = {}
        for cell in cells.values():
            if f"{cell.id}-check" in cells:
                self.stubs |= {stub.code for stub in statements_in(without_answers(cell))}
            elif "check" in cell.tags:
                answer = cells[cell.id.removesuffix("-check")]
                exercise = _exercise(answer, cell, outcomes[cell.id], tuple(setup.values()))
                self.exercises.append(exercise)
                self.fixed |= statements_in(exercise.check)[0].reads
                setup.pop(f"{answer.id}-start", None)  # A drill's server is of no use to the next.
            else:
                setup[cell.id] = cell.text
                for statement in statements_in(cell.text):
                    self.provided.add(statement.code)
                    self.given |= statement.binds
                    self.fixed |= statement.reads if cell.id == "stop" else set()


lab_of = cache(Lab)


def _exercise(answer: Cell, check: Cell, outcome: str, setup: tuple[str, ...]) -> Exercise:
    solved = {each.code for each in statements_in(with_answers(answer))}
    stubs = statements_in(without_answers(answer))
    solution = solved - {stub.code for stub in stubs}
    call = ast.parse(check.text, mode="eval").body
    assert isinstance(call, ast.Call)
    argument, call.args[0] = call.args[0], ast.Name(ANSWER)
    return Exercise(
        name=answer.id,
        outcome=outcome,
        setup=setup,
        answers=frozenset(name for stub in stubs if stub.code not in solved for name in stub.binds),
        callee=ast.unparse(call.func),
        argument=ast.unparse(argument),
        check=ast.unparse(call),
        solution=frozenset(solution),
        is_long=sum(1 for code in solution for _ in ast.walk(ast.parse(code))) > _TELLING_NODES,
    )
