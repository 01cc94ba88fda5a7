"""`servinglab test --gpu`, on a chapter that needs no card. It tests the runner, not a GPU."""

import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_output

from cards import CARDS
from servinglab.book import gpu_suite, render
from servinglab.book.execute import Execution
from servinglab.chapters import Chapter, all_chapters
from servinglab.i18n import LANGUAGES, catalogue
from servinglab.machine.gpu import SKIPPED
from servinglab.paths import PACKAGE, write_whole
from support import servinglab

CARD = "0, GPU-ab12, NVIDIA L4, 580.82.07, 23034, 412, 17, 8.9"
NO_DOCKER = "Skipped: this step needs an NVIDIA GPU and Docker."
both_runners = pytest.mark.parametrize("runner", gpu_suite.RUNNERS)


@pytest.fixture
def chapter(tmp_path, monkeypatch, nvidia_smi):
    """On the gpu profile, with one card and without Docker."""
    nvidia_smi(CARD)
    monkeypatch.setenv("SERVINGLAB_PROFILE", "gpu")
    monkeypatch.setenv("SERVINGLAB_TRITON", "wheel")
    return Chapter(tmp_path, "03_sample")


def run_gpu_suite(runs, *options, output=None):
    return pytest.main([*gpu_suite.PYTEST_OPTIONS, *options], [gpu_suite.Plan(runs, output)])


def cell(name, source, *tags, saved=None):
    made = new_code_cell(source, id=name, metadata={"tags": list(tags)})
    if saved:
        made.update(execution_count=1, outputs=[new_output("stream", text=saved)])
    return made


def write(chapter, kind, language, *cells):
    about = {"chapter": chapter.slug, "kind": kind, "language": language}
    made = render.assemble([cell("parameters", "QUICK = False", "parameters"), *cells], about)
    write_whole(chapter.notebook(kind, language), render.text_of(made))


@pytest.mark.slow
@pytest.mark.parametrize(("runner", "language"), [("papermill", "id"), ("nbval", "ko")])
def test_only_docker_and_a_second_card_may_be_lacking(chapter, runner, language):
    imports = "import os\nfrom servinglab import drills, needs_container, needs_gpu, needs_two_gpus"
    excused = [
        cell("tagged", "pass", "gpu", "docker"),
        cell("container", "ready = needs_container()"),
        cell("triton-drill", "drill = drills.start('photo-tagger')"),
        cell("two", "os.environ['CUDA_VISIBLE_DEVICES'] = '0'\nready = needs_two_gpus()"),
    ]
    failing = [
        cell("card", "os.environ['SERVINGLAB_PROFILE'] = 'cpu'\nready = needs_gpu()"),
        cell("drill", "drill = drills.start('flagship')"),
        cell("verdict", "drill.check('vllm serve other')"),
    ]
    runs = cell("runs", f"{imports}\nassert needs_gpu()", "gpu")
    write(chapter, "lesson", language, runs, *excused, *failing)
    verdict = gpu_suite.check_notebook(chapter, "lesson", language, runner)
    for steps, cells in [(verdict.beyond_this_machine, excused), (verdict.failures, failing)]:
        assert [step.partition(": ")[0] for step in steps] == [
            f"chapter 03_sample (lesson, {language}), cell {each.id}" for each in cells
        ]
    assert verdict.beyond_this_machine[1].endswith(catalogue(language)[NO_DOCKER])


@pytest.mark.parametrize(("cards", "status"), [(1, 0), (2, 1)])
def test_a_step_for_two_cards_is_required_where_there_are_two(
    chapter, nvidia_smi, monkeypatch, capsys, cards, status
):
    nvidia_smi(*[CARDS["T4"]] * cards)
    skipped = cell("two", "")
    skipped.outputs = [new_output("display_data", {"text/plain": "Skipped."})]
    skipped.outputs[0].metadata[SKIPPED] = "two gpus"
    write(chapter, "lesson", "en", skipped)
    monkeypatch.setattr(gpu_suite, "execute", lambda notebook: Execution(notebook, 0, 0, ""))
    assert run_gpu_suite([(chapter, "lesson", "en", "papermill")]) == status
    label = "[03_sample-lesson-en-papermill]\n   " if status else "NOT ON THIS MACHINE"
    report = capsys.readouterr().out
    assert f"{label} chapter 03_sample (lesson, en), cell two" in report
    assert report.endswith(f"{1 - status} passed, {status} failed, {1 - status} skipped\n")


@pytest.mark.parametrize("first", [0, 4, 739_000])
def test_a_night_is_one_pass_and_six_nights_are_the_matrix(first):
    nights = [gpu_suite.one_pass(all_chapters(), turn) for turn in range(first, first + 6)]
    for runs in nights:
        assert len({run[:2] for run in runs}) == len(runs) == 2 * len(all_chapters())
        assert len({run[2:] for run in runs}) == 6
    assert {run for runs in nights for run in runs} == set(gpu_suite.full_matrix(all_chapters()))


def test_no_skip_is_shown_on_a_plain_card():
    """The runner would take it for a pass. Use `skip_card`."""
    plain = re.compile(r'\bcard\(\s*_\(\s*"Skipped:')
    assert [path.name for path in PACKAGE.rglob("*.py") if plain.search(path.read_text())] == []


@both_runners
def test_a_failed_notebook_is_kept_with_this_runs_outputs(chapter, runner, tmp_path):
    cells = [cell("mode", "print(QUICK)"), cell("broken", "1 / 0"), cell("after", "0", saved="old")]
    write(chapter, "lesson", "en", *cells)
    [failure] = gpu_suite.check_notebook(chapter, "lesson", "en", runner, tmp_path / "out").failures
    assert failure.startswith("chapter 03_sample (lesson, en), cell broken")
    kept = nbformat.read(tmp_path / "out" / runner / "notebooks/en/03_sample.ipynb", as_version=4)
    nbformat.validate(kept)
    outputs = {each.id: each.get("outputs") for each in kept.cells}
    assert outputs["mode"][0].text == f"{runner == 'nbval'}\n"
    assert outputs["broken"][0].ename == "ZeroDivisionError"
    assert outputs["after"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (cell("odd", "print(41)", "nbval-check-output", saved="42\n"), "cell odd:\n"),
        (cell("odd", "pass", "nbval-skip"), "cell odd: nbval skipped it"),
    ],
)
def test_nbval_compares_outputs_and_may_skip_nothing(chapter, odd, words):
    write(chapter, "lesson", "en", odd)
    [failure] = gpu_suite.check_notebook(chapter, "lesson", "en", "nbval").failures
    assert words in failure


@pytest.mark.slow
@both_runners
@pytest.mark.parametrize("status", ["passed", "wrong"])
def test_a_solution_must_pass_its_checks(chapter, runner, status):
    source = f"from servinglab.checks.outcome import Outcome\nOutcome('sum', '{status}', '')"
    write(chapter, "solution", "en", cell("sum-check", source, "check"))
    failures = gpu_suite.check_notebook(chapter, "solution", "en", runner).failures
    expected = ["chapter 03_sample (solution, en), cell sum-check"] * (status == "wrong")
    assert [failure.partition(":")[0] for failure in failures] == expected


def test_every_notebook_runs_and_a_missing_one_stops_no_other(chapter, monkeypatch, capsys):
    for name in ("execute", "under_nbval"):
        monkeypatch.setattr(gpu_suite, name, lambda notebook, *_: Execution(notebook, 0, 0, ""))
    for language in LANGUAGES:
        write(chapter, "lesson", language)
        write(chapter, "solution", language)
    assert run_gpu_suite(gpu_suite.full_matrix([chapter]), output=chapter.root / "out") == 0
    assert len(list(chapter.root.glob("out/**/*.ipynb"))) == 12
    assert capsys.readouterr().out.endswith("12 passed, 0 failed, 0 skipped\n")

    chapter.notebook("lesson", "en").unlink()
    assert run_gpu_suite(gpu_suite.full_matrix([chapter])) == 1
    report = capsys.readouterr().out
    assert "lesson-en-nbval]\n    chapter 03_sample (lesson, en) did not run" in report
    assert report.endswith("10 passed, 2 failed, 0 skipped\n")


def test_notebooks_cannot_share_the_card(chapter):
    assert run_gpu_suite(gpu_suite.full_matrix([chapter]), "-n2") == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize(
    ("report", "chosen", "advice"),
    [
        ("No devices were found", "", "driver 580"),
        ("No devices were found", "gpu", "driver 580"),
        (CARD, "cpu", "Unset SERVINGLAB_PROFILE"),
    ],
)
def test_without_the_gpu_profile_nothing_starts(nvidia_smi, tmp_path, report, chosen, advice):
    nvidia_smi(report)
    home = tmp_path / "home"
    done = servinglab("test", "--gpu", SERVINGLAB_PROFILE=chosen, SERVINGLAB_HOME=home)
    assert (done.returncode, done.stdout) == (1, "")
    assert advice in done.stderr
    assert not home.exists()


@pytest.mark.parametrize(
    "flags",
    [
        ["--gpu", "--all"],
        ["--output", "out"],
        ["--gpu", "--output", __file__],
        ["--matrix"],
        ["--minutes", "9"],
        ["--junitxml", PACKAGE],
    ],
)
def test_bad_flags_are_refused(flags):
    assert servinglab("test", *flags).returncode == 2
