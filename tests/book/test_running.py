"""Running notebooks: a failure names its chapter and cell, and a skip is not a pass."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from nbformat.v4 import new_code_cell, new_output

from servinglab.book import render
from servinglab.book.execute import execute
from servinglab.book.nbval_run import under_nbval
from servinglab.chapters import Chapter
from servinglab.cli import _parser, run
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


def test_nbval_runs_in_quick_mode_and_compares_outputs():
    def compared(name, source, saved):
        made = cell(name, source, "nbval-check-output")
        made.update(execution_count=1, outputs=[new_output("stream", text=saved)])
        return made

    lesson = notebook(
        "lesson",
        compared("quick", "print(QUICK)", "True\n"),
        compared("drifted", "print(41)", "42\n"),
    )
    error = under_nbval(lesson, Path("notebooks/en/03_sample.ipynb")).error
    assert error.startswith("chapter 03_sample (lesson, en), cell drifted:")
    assert "Cell outputs differ" in error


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


def test_run_reports_each_notebook_even_when_it_is_interrupted(tmp_path, monkeypatch):
    sources = {"01_good": "pass", "02_bad": "raise ValueError('널\\0')", "03_never": ""}
    chapters = [Chapter(tmp_path, slug) for slug in sources]
    for chapter in chapters:
        lesson = notebook("lesson", cell("only", sources[chapter.slug]))
        write_whole(chapter.notebook("lesson", "en"), render.text_of(lesson))

    def until_the_last(lesson, *arguments, **options):
        if not lesson.cells[-1].source:
            raise KeyboardInterrupt
        return execute(lesson, *arguments, **options)

    monkeypatch.setattr(run, "select", lambda _wanted: chapters)
    monkeypatch.setattr("servinglab.book.execute.execute", until_the_last)
    with pytest.raises(KeyboardInterrupt):
        run.main(_parser().parse_args(["run", "--junitxml", str(tmp_path / "report.xml")]))
    report = ElementTree.parse(tmp_path / "report.xml").find("testsuite")
    outcomes = {case.get("name"): [child.tag for child in case] for case in report}
    assert outcomes == {"01_good": [], "02_bad": ["failure"], "03_never": ["error"]}
    assert [report.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert "cell only" in report[1][0].get("message")
    assert "ValueError: 널" in report[1][0].text
