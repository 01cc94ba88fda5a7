"""Chapter 02 and its lab in JupyterLab, as a learner meets them, in each language.

Set SERVINGLAB_SCREENSHOTS to a folder to keep the screenshots.
"""

import os
import re
import secrets
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from servinglab.book.chapters import select
from servinglab.book.execute import load
from servinglab.checks import paged_attention
from servinglab.i18n import LANGUAGES, _, speaking
from servinglab.servers.supervisor import Supervised
from support import ROOT, eventually, free_port

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
WRONG_ANSWER = "def blocks_needed(tokens, block_size): return tokens // block_size"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]


@pytest.fixture(params=LANGUAGES)
def language(request):
    with speaking(request.param):
        yield request.param


@pytest.fixture
def address(language, tmp_path):
    port, token = free_port(), secrets.token_hex()
    options = ["--lang", language, "--workspace", tmp_path / "work", "--port", str(port)]
    command = [sys.executable, ROOT / "servinglab", "lab", "--no-browser", *options]
    lab = Supervised("JupyterLab", list(map(str, command)), env={"JUPYTER_TOKEN": token})
    lab.wait_until(lambda: "is running at" in lab.log(), timeout=180)
    yield f"http://127.0.0.1:{port}/?token={token}"
    lab.stop()


@pytest.fixture
def page():
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET)]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        opened = browser.new_page(viewport={"width": 1280, "height": 900})
        opened.set_default_timeout(90_000)
        yield opened
        photograph(opened, "last")  # What a failing test was looking at.
        browser.close()


def panel_of(page, path):
    tab = page.locator(f'.lm-TabBar-tab.lm-mod-current[title*="{path}"]')
    return page.locator(f'[id="{tab.get_attribute("data-id")}"]')


def run_cells_before(name, panel, notebook):
    """Press Shift+Enter from the top until the named cell is the active one."""
    heading = panel.locator("h1")
    expect(heading).to_contain_text(notebook.cells[0].source.splitlines()[0].lstrip("# "))
    prompt = panel.locator(".jp-CodeCell .jp-InputPrompt").first

    def first_cell_runs():
        # JupyterLab drops a run that is asked for before the kernel has connected.
        prompt.click()
        panel.page.keyboard.press("Control+Enter")
        return eventually(lambda: re.search(r"\d", prompt.inner_text()), 3)

    assert eventually(first_cell_runs, 120)
    heading.click(position={"x": 3, "y": 10})
    names = [cell.id for cell in notebook.cells if cell.id != "provenance"]
    run_cells(panel.page, names.index(name))


def run_cells(page, count):
    for _cell in range(count):
        page.keyboard.press("Shift+Enter")
        page.wait_for_timeout(150)


def photograph(page, name):
    if folder := os.environ.get("SERVINGLAB_SCREENSHOTS"):
        page.wait_for_timeout(1000)
        page.screenshot(path=Path(folder, f"{name}.png"))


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
