"""A pytest plug-in for the two partial runs, --short and --ci, and the marks of each chapter."""

import json
from contextlib import suppress

import pytest

import selection
from servinglab.chapters import all_chapters
from servinglab.errors import BookError
from support import ROOT

CHOICE = pytest.StashKey[selection.Selection]()


def pytest_addoption(parser):
    parser.addoption("--ci", action="store_true", help="run what recent commits can affect")
    parser.addoption(
        "--short",
        action="store_true",
        help="leave out the slow tests and most chapters, unless -k, -m, --lf or a path chooses",
    )


def pytest_configure(config):
    if config.option.ci:
        try:
            config.stash[CHOICE] = selection.choose(ROOT, selection.read_history(ROOT))
        except BookError as error:
            raise pytest.UsageError(error) from None


def pytest_sessionstart(session):
    if choice := session.config.stash.get(CHOICE, None):
        session.config.get_terminal_writer().line(str(choice))


def pytest_collection_modifyitems(config, items):
    left_out = {item for item in items if not _is_wanted(item)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def tries_mistakes(config):
    """Whether this run has time to try each lab's other answers before its solution."""
    choice = config.stash.get(CHOICE, None)
    return choice.has_room if choice else not _is_short(config)


def chapter_cases():
    """Every chapter as a test's parameter."""
    return [pytest.param(each, id=each.slug, marks=marks_of(each)) for each in all_chapters()]


def marks_of(chapter):
    """The marks of its notebooks' tests, with those that `[tests]` in its chapter.toml sets."""
    marks = [getattr(pytest.mark, name) for name, is_set in chapter.settings.tests if is_set]
    with suppress(OSError, ValueError, KeyError):  # Its lesson has not been built yet.
        saved = json.loads(chapter.notebook("lesson", "en").read_bytes())
        marks.append(pytest.mark.lasts(saved["metadata"]["servinglab"]["run"]["seconds"]))
    return [pytest.mark.slow, pytest.mark.chapter(chapter.slug), *marks]


def _is_short(config):
    has_paths = config.args_source == config.ArgsSource.ARGS
    is_chosen = has_paths or any(config.getoption(o, None) for o in ("keyword", "markexpr", "lf"))
    return config.option.short and not is_chosen


def _is_wanted(item):
    choice, mark = item.config.stash.get(CHOICE, None), item.get_closest_marker
    if mark("rehearsal"):
        return bool(choice and choice.rehearsal)
    if not mark("slow"):
        return True
    if not choice:
        return bool(mark("smoke")) or not _is_short(item.config)
    if chapter := mark("chapter"):
        return chapter.args[0] in {each.slug for each in choice.chapters}
    return item.nodeid.partition("::")[0] in choice.slow_tests
