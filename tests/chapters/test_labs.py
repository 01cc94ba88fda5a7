"""Each lab as a learner works through it, under papermill and on its real servers.

Every exercise is checked with the answers in `answers/`, as a stub, with each plausible mistake,
and then solved.
"""

import pytest

from lab_attempts import work_through
from servinglab.book.execute import load
from servinglab.chapters import all_chapters


@pytest.mark.slow
@pytest.mark.parametrize("chapter", all_chapters(), ids=lambda chapter: chapter.name)
def test_each_mistake_gets_its_hint_and_then_the_solution_passes(chapter, subtests):
    work_through(chapter, load(chapter, "solution", chapter.test_language(shift=1)), subtests)
