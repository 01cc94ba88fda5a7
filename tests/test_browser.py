"""JupyterLab as a learner meets it: chapter 02 and its lab in each language, and a terminal."""

import re

import pytest
from playwright.sync_api import expect

from browser import (
    CHROMIUM,
    chromium,
    jupyterlab,
    panel_of,
    photograph,
    run_cells,
    run_cells_before,
)
from servinglab.book.chapters import select
from servinglab.book.execute import load
from servinglab.checks import paged_attention
from servinglab.i18n import LANGUAGES, _, speaking
from support import eventually

WRONG_ANSWER = "def blocks_needed(tokens, block_size): return tokens // block_size"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]


@pytest.fixture(params=LANGUAGES)
def language(request):
    with speaking(request.param):
        yield request.param


@pytest.fixture
def address(language, tmp_path):
    with jupyterlab(tmp_path / "work", language) as url:
        yield url


@pytest.fixture
def page():
    with chromium() as opened:
        yield opened


def test_a_learner_moves_a_slider_and_gets_a_hint(language, address, page):
    [chapter] = select(["02"])
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(address)
    expect(page.locator("html")).to_have_attribute("lang", re.compile(f"^{language}"))
    contents = panel_of(page, "index.ipynb")
    lesson_path, lab_path = (chapter.relative(kind, language) for kind in ("lesson", "lab"))
    expect(contents.locator(f'a[href*="{lesson_path}"]')).to_be_visible()
    photograph(page, f"contents-{language}")

    contents.locator(f'a[href*="{lesson_path}"]').click()
    lesson = panel_of(page, lesson_path)
    run_cells_before("waste-text", lesson, load(chapter, "lesson", language))
    expect(lesson.locator(".jp-RenderedHTML img[alt]").first).to_be_attached()
    expect(lesson.locator(".jp-OutputArea-output pre").first).to_have_css("word-break", "normal")
    expect(lesson.locator('.widget-html img[alt*="12%"]')).to_be_visible()
    expect(lesson.locator(".widget-label").first).to_have_text(_("Tokens per block"))
    lesson.locator(".noUi-handle").first.press("ArrowRight")
    expect(lesson.locator('.widget-html img[alt*="23%"]')).to_be_visible()
    lesson.locator(".widget-vbox").evaluate("box => box.scrollIntoView({block: 'center'})")
    photograph(page, f"lesson-{language}")

    page.locator(".lm-TabBar-tab", has_text="index.ipynb").click()
    contents.locator(f'a[href*="{lab_path}"]').click()
    lab = panel_of(page, lab_path)
    run_cells_before("waste-text", lab, load(chapter, "lab", language))
    expect(lab.get_by_text(_("Not attempted."))).to_be_visible()
    lab.locator(".cm-content", has_text="def blocks_needed").click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(WRONG_ANSWER)
    run_cells(page, 2)
    hint = paged_attention.blocks_needed(lambda tokens, size: tokens // size).message
    expect(lab.get_by_text(hint)).to_be_visible()
    photograph(page, f"lab-{language}")

    local = (address.partition("/?")[0], "data:", "blob:")
    assert [url for url in requested if not url.startswith(local)] == []


def test_the_lessons_commands_run_in_a_terminal(page, tmp_path):
    workspace = tmp_path / "work"
    with jupyterlab(workspace, "en") as address:
        page.goto(address)
        expect(panel_of(page, "index.ipynb").locator("h1")).to_be_visible()
        page.keyboard.press("Control+Shift+L")
        with page.expect_websocket(lambda socket: "/terminals/" in socket.url) as opened:
            page.locator('.jp-LauncherCard[title*="terminal"]').click()
        opened.value.wait_for_event("framereceived")
        page.locator(".xterm-screen").click()
        page.keyboard.type("servinglab plan --help > out 2>&1; mv out help\n")
        assert eventually(lambda: any(workspace.rglob("help")), 60)
    assert "--max-model-len" in next(workspace.rglob("help")).read_text()
