"""What CI chooses to run, from a real git history."""

import os
import re
import subprocess

import pytest

import selection
from selection import History
from servinglab.chapters import all_chapters
from servinglab.errors import BookError
from servinglab.paths import write_whole
from support import ROOT

BOOK = all_chapters()
FIRST_CHAPTERS = set(range(23))  # So that a new chapter needs no edit here.
LISTED = {server for chapter in BOOK for server in chapter.servers}
# Any other server is started by start_NAME.
STARTED_BY = {
    "vllm": "start_vllm|vllm_replica",
    "application": "start_app",
    "gateway": "start_fault_proxy",
    "quantizer": "run_quantize_script",
}


def chosen(*changed, turn=0):
    return selection.choose(ROOT, History(f"{turn:x}", "", list(changed)))


def affected(path):
    return {c.number for c, why in chosen(path).chapters.items() if why == f"{path} changed"}


@pytest.mark.parametrize("chapter", BOOK, ids=lambda chapter: chapter.name)
def test_a_chapter_lists_the_servers_that_it_starts(chapter):
    files = chapter.source.glob("*.py")
    code = "".join(path.read_text() for path in files)
    calls = {name: STARTED_BY.get(name, f"start_{name}") for name in LISTED}
    started = {name for name in LISTED if re.search(rf"({calls[name]})\(", code)}
    assert started <= set(chapter.servers) <= set(selection.server_names())


@pytest.mark.parametrize("file", ["servers/mine.py", "servers/mine/start.py"])
def test_a_new_server_is_one_file_or_folder(tmp_path, monkeypatch, file):
    write_whole(tmp_path / "package" / file, "")
    monkeypatch.setattr(selection, "PACKAGE", tmp_path / "package")
    for slug, server in {"30_new": "mine", "31_old": "vllm"}.items():
        write_whole(tmp_path / f"chapters/{slug}/chapter.toml", f"servers = ['{server}']")
    choice = selection.choose(tmp_path, History("0", "", [f"helpers/servinglab/{file}"]))
    assert [c.slug for c, why in choice.chapters.items() if file in why] == ["30_new"]


@pytest.mark.parametrize(
    "text",
    ['servers = ["vlm"]', 'server = ["vllm"]', 'servers = "vllm"', 'servers = []\nuses = ["x/*"]'],
)
def test_a_slip_in_chapter_toml_is_named(tmp_path, text):
    write_whole(tmp_path / "chapters/30_mine/chapter.toml", text)
    with pytest.raises(BookError, match=r"30_mine/chapter\.toml: .*`(servers?|uses)`"):
        selection.choose(tmp_path, History("0", "", []))


@pytest.mark.parametrize(
    ("path", "numbers"),
    [
        ("chapters/09_autoscaling/ko.md", {9}),
        ("labs/id/solutions/03_continuous_batching.ipynb", {3}),
        ("chapters/10_gateway/checks.py", {10}),
        ("chapters/22_capstone/desk.py", {22}),
        ("helpers/servinglab/servers/redis.py", {11}),
        ("helpers/servinglab/drills/drill.py", {18, 19, 20}),
        ("requirements/ollama.yml", {21}),
        ("helpers/servinglab/servers/triton/command.py", {12, 13, 14, 15, 16, 17, 20, 22}),
        ("helpers/servinglab/servers/supervisor.py", FIRST_CHAPTERS),
        ("helpers/servinglab/servers/a_new_file.py", FIRST_CHAPTERS),
        ("requirements/cpu.txt", FIRST_CHAPTERS),
        ("deploy/grafana/dashboards/triton.json", {16}),
        ("docs/engineer/triton.md", set()),
    ],
)
def test_a_change_selects_the_chapters_that_it_can_affect(path, numbers):
    assert affected(path) & FIRST_CHAPTERS == numbers


def test_every_commit_runs_each_server_and_the_turns_cover_everything():
    turns = [chosen(turn=turn) for turn in range(30, 30 + selection.SHARES)]
    for each in turns:
        assert {server for c in each.chapters for server in c.servers} == LISTED
        assert len(each.chapters) < len(BOOK) * 2 / 3
    assert not set.intersection(*(set(each.left_out) for each in turns))


def test_it_prints_what_it_runs_and_what_it_leaves():
    choice = chosen("tests/apps/test_gateway.py", "chapters/09_autoscaling/lab.py")
    ran, _, left = str(choice).partition("Left to")
    for chapter in BOOK:
        runs = chapter in choice.chapters
        assert (chapter.slug in ran, chapter.slug in left) == (runs, not runs)
    assert "tests/apps/test_gateway.py: tests/apps/test_gateway.py changed" in ran
    assert "GPU rehearsal, start" in ran


@pytest.mark.parametrize(
    ("path", "rehearsed"),
    [("helpers/servinglab/servers/supervisor.py", False), ("requirements/cpu.txt", True)],
)
def test_beside_the_whole_book_only_the_installer_and_pins_bring_the_rehearsal(path, rehearsed):
    choice = chosen(path)
    assert (bool(choice.rehearsal), choice.slow_tests) == (rehearsed, {})
    assert ("the GPU rehearsal" in choice.left_out) != rehearsed


@pytest.fixture
def commit(tmp_path, monkeypatch):
    monkeypatch.delenv(selection.BASE_VARIABLE, raising=False)

    def git(*arguments, **variables):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *author, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables, text=True)

    def add(name, when):
        (tmp_path / name).write_text(when)
        git("add", "--all")
        git("commit", "-m", name, GIT_COMMITTER_DATE=f"2001-01-01T{when}Z")
        return git("rev-parse", "HEAD").strip()

    git("init", "--quiet", "--initial-branch=main")
    add.git = git
    return add


def test_recent_commits_are_counted_from_the_newest_one(commit, tmp_path, monkeypatch):
    first = commit("first", "01:00:00")
    commit("old", "02:00:00")
    commit("새 파일", "10:00:00")
    commit("newest", "12:00:00")
    (tmp_path / "unsaved").touch()
    assert set(selection.read_history(tmp_path).changed) == {"새 파일", "newest", "unsaved"}
    monkeypatch.setenv(selection.BASE_VARIABLE, first)
    assert "old" in selection.read_history(tmp_path).changed


def test_old_work_that_was_merged_just_now_is_recent(commit, tmp_path):
    commit("first", "01:00:00")
    commit.git("switch", "--create", "side")
    commit("merged", "02:00:00")
    commit.git("switch", "main")
    commit.git("merge", "--no-ff", "--no-edit", "side", GIT_COMMITTER_DATE="2001-01-04T00:00:00Z")
    assert selection.read_history(tmp_path).changed == ["merged"]


@pytest.mark.parametrize("base", ["", "0" * 40, "--output=x"])
def test_without_an_earlier_commit_every_chapter_runs(commit, tmp_path, monkeypatch, base):
    commit("only", "01:00:00")
    monkeypatch.setenv(selection.BASE_VARIABLE, base)
    choice = selection.choose(ROOT, selection.read_history(tmp_path))
    assert (list(choice.chapters), bool(choice.rehearsal)) == (BOOK, True)
