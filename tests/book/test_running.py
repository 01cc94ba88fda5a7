"""Running notebooks: a failure names its chapter and cell, and a skip is not a pass."""

import pytest
from nbformat.v4 import new_code_cell, new_output

from servinglab.book import render, suite
from servinglab.book.execute import execute
from servinglab.chapters import Chapter, all_chapters
from servinglab.errors import BookError
from servinglab.paths import write_whole


@pytest.fixture(autouse=True)
def on_a_cpu(monkeypatch):
    monkeypatch.setenv("SERVINGLAB_PROFILE", "cpu")


def cell(name, source, *tags):
    return new_code_cell(source, id=name, metadata={"tags": list(tags)})


def notebook(kind, *cells):
    settings = cell("parameters", "QUICK = False\nMODEL = ''", "parameters")
    about = {"chapter": "03_sample", "kind": kind, "language": "en"}
    return render.assemble([settings, *cells], about)


def test_nbval_compares_outputs_and_counts_skips(tmp_path):
    def compared(name, source, saved):
        made = cell(name, source, "nbval-check-output")
        made.update(execution_count=1, outputs=[new_output("stream", text=saved)])
        return made

    chapter = Chapter(tmp_path, "03_sample")
    lesson = notebook(
        "lesson",
        compared("quick", "print(QUICK)", "True\n"),
        cell("on-gpu", "1 / 0", "gpu"),
        compared("drifted", "print(41)", "42\n"),
    )
    write_whole(chapter.notebook("lesson", "en"), render.text_of(lesson))
    tally = suite.check_lesson(chapter)
    assert tally == suite.Tally(2, 1, ["chapter 03_sample (lesson, en), cell drifted"])


@pytest.mark.parametrize(
    ("source", "detail"),
    [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(1)", "DeadKernelError")],
)
def test_papermill_names_the_failing_cell(source, detail):
    done = execute(notebook("lesson", cell("broken", source), cell("after", "pass")))
    with pytest.raises(BookError, match=rf"(?s)03_sample \(lesson, en\), cell broken:.*{detail}"):
        done.raise_if_failed()


def test_a_solution_fails_when_its_check_does_not_pass():
    source = "from servinglab.checks.paged_attention import *\nblocks_needed(lambda *_: 0)"
    done = execute(notebook("solution", cell("sum-check", source, "check")))
    with pytest.raises(BookError, match=r"cell sum-check: .*Not yet"):
        done.raise_if_failed()


def test_a_weighed_run_reports_the_memory_that_its_kernel_holds():
    holding = cell("hold", "import time; held = b'x' * 2**29; time.sleep(3)")
    assert execute(notebook("lesson", holding), weigh=True).peak_gib > 0.5


def test_a_parameter_stays_text():
    text = "\"); raise SystemExit('\\n 모델 {x}\n"
    done = execute(notebook("lesson", cell("echo", "print(MODEL, end='')")), {"MODEL": text})
    assert done.notebook.cells[-1].outputs[0].text == text


def test_every_chapter_has_a_stage_for_its_lesson_and_one_for_its_solution():
    names = [name for lane in vars(suite.all_lanes()).values() for name in lane]
    for chapter in all_chapters():
        lesson, solution = (name for name in names if name.startswith(chapter.slug))
        assert ("lesson" in lesson, "solution" in solution) == (True, True)


def test_a_stage_that_ran_nothing_is_a_failure(capsys):
    stages = {"ran": lambda: suite.Tally(passed=1), "idle": lambda: suite.Tally(skipped=3)}
    assert suite.run_suite(suite.Lanes(stages, {}, {}, {})) == 1
    report = capsys.readouterr().out
    assert report.endswith("FAILED idle: it did not run\n1 passed, 1 failed, 3 skipped\n")
