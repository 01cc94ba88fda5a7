"""How the suite is chosen, shared out and reported, on small made-up suites under its settings."""

import json
import os
import signal
import subprocess
import sys
from itertools import groupby
from xml.etree import ElementTree

import psutil
import pytest

import modes
import scheduling
from servinglab.chapters import Chapter, all_chapters
from servinglab.machine.hardware import GIB
from servinglab.paths import write_whole
from support import ROOT, all_gone, eventually, servinglab

CHAPTER_TESTS = ["tests/chapters/test_lessons.py", "tests/chapters/test_labs.py"]
RECORDING = """
import json, os, time, pytest

@pytest.fixture(autouse=True)
def record(request, worker_id):
    def note():
        event = [request.path.stem, request.node.name, worker_id, os.nice(0)]
        with open("events", "a") as events:
            print(json.dumps(event), file=events)
    note()
    time.sleep(0.05)
    yield
    note()
"""
HANGING = """
from pathlib import Path
from nbformat.v4 import new_code_cell
from servinglab.book import render
from servinglab.book.execute import execute
from servinglab.book.nbval_run import under_nbval

CELL = f'''
import os, time
from servinglab.paths import Path, write_whole
from servinglab.servers.supervisor import Supervised
server = Supervised("sleeper", ["sleep", "600"])
write_whole(Path({str(Path.cwd())!r}, RUNNER), str(os.getpid()))
time.sleep(600)
'''

def notebook(runner):
    first = new_code_cell(f"RUNNER = {runner!r}", metadata={"tags": ["parameters"]})
    about = {"chapter": "03_sample", "kind": "lesson", "language": "en"}
    return render.assemble([first, new_code_cell(CELL)], about)
"""


def suite(folder, **files):
    """Writes each file, and returns the command that runs them from `folder`."""
    for name, code in files.items():
        (folder / f"{name}.py").write_text(f"import os, pytest\n{code}\n")
    settings = ["-c", ROOT / "pyproject.toml", "--rootdir=.", "--confcutdir=.", "-otestpaths=."]
    return [sys.executable, "-P", "-m", "pytest", *settings]


def run(folder, *options, **files):
    command = [*suite(folder, **files), *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def marked(*marks, count=2):
    tests = "\n".join(f"def test_{number}(): pass" for number in range(count))
    return f"pytestmark = [{', '.join(f'pytest.mark.{mark}' for mark in marks)}]\n{tests}"


def test_each_group_runs_once_where_and_when_it_may(tmp_path):
    files = {f"test_fast{number}": marked(count=number + 1) for number in range(4)}
    files |= {f"test_patient{number}": marked("patient", count=3) for number in range(3)}
    files |= {f"test_{kind}": marked("chapter('x')", "lasts(9)") for kind in ("lab", "lesson")}
    files |= {"test_watchful": marked("alone"), "test_zlong": marked("slow")}
    done = run(tmp_path, "-n3", "--junitxml=report.xml", conftest=RECORDING, **files)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "27 passed, 0 failed, 0 skipped")
    assert len(ElementTree.parse(tmp_path / "report.xml").findall("*/testcase")) == 27
    events = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    assert [file for file, *_ in events[:4]] == ["test_watchful"] * 4
    turns = {
        worker: [file for file, _ in groupby(e[0] for e in events[4:] if e[2] == worker)]
        for worker in ("gw0", "gw1", "gw2")
    }
    assert sorted(file for each in turns.values() for file in each) == sorted(
        files.keys() - {"test_watchful"}
    )
    assert turns["gw2"] and all("patient" in file for file in turns["gw2"])
    firsts = sorted([turns["gw0"][:2], turns["gw1"][:2]])
    assert (firsts[0], firsts[1][0]) == (["test_lab", "test_lesson"], "test_zlong")
    own, lowered = os.nice(0), min(19, os.nice(0) + scheduling.SPARE_NICENESS)
    assert {tuple(event[2:]) for event in events} == {("gw0", own), ("gw1", own), ("gw2", lowered)}


@pytest.mark.parametrize("marks", [[], ["alone"]])
def test_a_single_test_is_not_left_to_the_spare_worker(tmp_path, marks):
    done = run(tmp_path, "-n3", test_one=marked(*marks, count=1))
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 passed, 0 failed, 0 skipped")


@pytest.mark.parametrize(
    ("threads", "gib", "workers"), [(2, 24, 3), (2, 12, 2), (2, 4, 1), (8, 64, 5), (64, 512, 8)]
)
def test_the_workers_follow_cores_and_memory(monkeypatch, threads, gib, workers):
    monkeypatch.setattr(scheduling, "compute_threads", lambda: threads)
    monkeypatch.setattr(scheduling, "total_memory", lambda: gib * GIB)
    assert scheduling.pytest_xdist_auto_num_workers() == workers


@pytest.mark.parametrize(
    ("options", "code", "count"),
    [
        (["-k", "nothing"], "def test_it(): pass", "0 passed, 1 failed, 0 skipped"),
        ([], "def test_it(): pytest.skip()", "0 passed, 1 failed, 1 skipped"),
        ([], f"{marked()}\ndef test_it(): pytest.exit('', 0)", "2 passed, 1 failed, 0 skipped"),
        (
            ["--timeout=1"],
            "def test_it(): os.read(os.pipe()[0], 1)",
            "0 passed, 1 failed, 0 skipped",
        ),
        (
            ["-n1", "--max-worker-restart=0"],
            f"{marked()}\ndef test_it(): os._exit(0)",
            "2 passed, 1 failed, 0 skipped",
        ),
    ],
    ids=["empty", "all skipped", "cut short", "hung", "crashed"],
)
def test_green_means_that_it_ran(tmp_path, options, code, count):
    done = run(tmp_path, *options, test_it=code)
    assert (done.returncode != 0, done.stdout.splitlines()[-1]) == (True, count)


def test_a_failure_shows_before_the_next_test_ends(tmp_path):
    code = """
def test_first(): assert 'left' == 'right'
def test_second(): assert "FAILED test_it.py::test_first" in open("log").read()
"""
    with (tmp_path / "log").open("w") as log:
        subprocess.run(suite(tmp_path, test_it=code), cwd=tmp_path, stdout=log, timeout=300)
    assert (tmp_path / "log").read_text().endswith("1 passed, 1 failed, 0 skipped\n")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["Ctrl+C", "kill -9"])
def test_an_interrupted_run_leaves_no_server(tmp_path, private_home, ending):
    command = suite(
        tmp_path,
        test_lab=f"{HANGING}\ndef test_it(): execute(notebook('papermill'))",
        test_lesson=f"{HANGING}\ndef test_it(): under_nbval(notebook('nbval'), Path('x.ipynb'))",
    )
    # A shell's background job ignores SIGINT, which is how xdist's workers would end themselves.
    on_interrupt = signal.SIG_DFL if ending == "Ctrl+C" else signal.SIG_IGN
    running = psutil.Popen(
        [*command, "-n2"],
        cwd=tmp_path,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, on_interrupt),
    )
    assert eventually(lambda: all((tmp_path / f).exists() for f in ("papermill", "nbval")), 180)
    assert eventually(lambda: sum(p.name() == "sleep" for p in running.children(True)) == 2, 60)
    family = running.children(recursive=True)
    if ending == "Ctrl+C":
        os.killpg(running.pid, signal.SIGINT)
    else:
        running.kill()
    assert running.wait(60) == (130 if ending == "Ctrl+C" else -signal.SIGKILL)
    assert eventually(lambda: all_gone(family), 60)


@pytest.mark.parametrize(
    ("options", "count"), [([], 5), (["--short"], 3), (["--short", "-k", "long"], 2)]
)
def test_the_short_run_leaves_out_slow_tests_unless_they_are_asked_for(tmp_path, options, count):
    files = {"test_long": marked("slow"), "test_fast": marked(), "test_gpu": marked("rehearsal")}
    done = run(tmp_path, *options, **files, test_smoke=marked("slow", "smoke", count=1))
    assert done.stdout.endswith(f"\n{count} passed, 0 failed, 0 skipped\n")


def test_a_chapters_name_chooses_its_lesson_and_lab():
    done = servinglab("test", "--collect-only", "-q", *CHAPTER_TESTS, "-k", "autoscaling")
    assert [line.partition("::")[2] for line in done.stdout.splitlines() if "::" in line] == [
        "test_lesson[09_autoscaling]",
        "test_lab[09_autoscaling]",
    ]


def test_ci_collects_the_chapters_that_it_prints():
    done = servinglab("test", "--ci", "--collect-only", "-q", *CHAPTER_TESTS)
    printed, _, collected = done.stdout.partition("Left to other runs")
    assert (done.returncode, printed.startswith("CI's choice")) == (0, True)
    for slug in (chapter.slug for chapter in all_chapters()):
        assert collected.count(f"[{slug}]") == 2 * (f"  {slug}: " in printed)


def test_the_command_fails_when_it_chooses_nothing_and_writes_its_report(tmp_path):
    report = tmp_path / "new/report.xml"
    done = servinglab("test", CHAPTER_TESTS[0], "-n0", "-k", "nothing", "--junitxml", report)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "0 passed, 1 failed, 0 skipped")
    assert ElementTree.parse(report).find("testsuite").get("tests") == "0"


def test_a_chapter_toml_sets_the_marks_of_its_tests(tmp_path):
    write_whole(tmp_path / "chapters/30_mine/chapter.toml", "[tests]\nalone = true\nsmoke = false")
    marks = modes.marks_of(Chapter(tmp_path, "30_mine"))
    assert [mark.name for mark in marks] == ["slow", "chapter", "alone"]
