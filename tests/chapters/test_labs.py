"""Each lab as a learner works through it, under papermill and on its real servers.

Every exercise is checked with the answers in its chapter's answers.toml, as a stub, with each
plausible mistake, and then solved. A run that is short of time only solves it.
"""

import pytest

from lab_attempts import work_through
from modes import chapter_cases, tries_mistakes
from servinglab.book.execute import execute, load, skipped_cells, where
from servinglab.book.report import note_skipped


@pytest.mark.parametrize("chapter", chapter_cases())
def test_lab(chapter, starting_variables, subtests, request):
    solution = load(chapter, "solution", chapter.test_language(shift=1))
    note_skipped(request.node, [where(solution, cell) for cell in skipped_cells(solution)])
    if tries_mistakes(request.config):
        done = work_through(chapter, solution, subtests)
    else:
        done = execute(solution)
    done.raise_if_failed()
    assert done.checks()["passed"]
