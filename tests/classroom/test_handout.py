import html
import re

import pytest

from servinglab.book.execute import load
from servinglab.book.syllabi import chapters_of
from servinglab.book.workshops import NOTES, WORKSHOPS
from servinglab.chapters import select
from servinglab.classroom.grading import lab_of
from servinglab.classroom.handout import handout
from servinglab.i18n import LANGUAGES
from support import servinglab


@pytest.mark.parametrize("name", WORKSHOPS)
def test_a_syllabus_fills_its_hours_with_real_exercises(name):
    slots = WORKSHOPS[name].slots
    assert sum(slot.minutes for slot in slots) == 60 * int(name[0])
    assert set(chapters_of(WORKSHOPS[name])) <= set(NOTES)
    for slot in (slot for slot in slots if slot.exercises):
        highest = max(map(int, re.findall(r"\d", slot.exercises)))
        assert highest <= len(lab_of(*select([slot.chapter])).exercises)


@pytest.mark.parametrize(("name", "language"), list(zip(WORKSHOPS, LANGUAGES, strict=True)))
def test_a_handout_stands_alone_and_has_no_solutions(name, language):
    page = handout(name, language)
    assert f'<html lang="{language}">' in page
    assert page.count("<img alt=") == len(chapters_of(WORKSHOPS[name]))
    assert not re.findall(r'(?:src|href)="(?!data:)|\$\$|<script', page)
    for slot in (slot for slot in WORKSHOPS[name].slots if slot.exercises):
        [chapter] = select([slot.chapter])
        versions = (load(chapter, kind, language).cells for kind in ("lab", "solution"))
        for stub, solved in zip(*versions, strict=True):
            if stub.cell_type == "code" and stub.source != solved.source:
                assert html.escape(stub.source) in page
                assert html.escape(solved.source) not in page


def test_the_command_writes_a_new_file_only(tmp_path):
    command = ["handout", "2h", "--lang", "ko", "--output", tmp_path / "자료.html"]
    assert servinglab(*command).returncode == 0
    assert '<html lang="ko">' in (tmp_path / "자료.html").read_text()
    (tmp_path / "자료.html").write_text("mine")
    assert (servinglab(*command).returncode, (tmp_path / "자료.html").read_text()) == (2, "mine")
