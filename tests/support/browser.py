"""Driving JupyterLab in Chromium. Set SERVINGLAB_SCREENSHOTS to a folder to keep screenshots."""

import os
import re
import secrets
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from servinglab.servers.ports import listens
from servinglab.servers.supervisor import Supervised
from support import ROOT, eventually, free_port

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]


@contextmanager
def jupyterlab(workspace, language):
    port, token = free_port(), secrets.token_hex()
    options = ["--lang", language, "--workspace", workspace, "--port", str(port)]
    command = [sys.executable, ROOT / "servinglab", "lab", "--no-browser", *options]
    lab = Supervised("JupyterLab", list(map(str, command)), env={"JUPYTER_TOKEN": token})
    lab.wait_until(lambda: listens(port), timeout=180)
    try:
        yield f"http://127.0.0.1:{port}/?token={token}"
    finally:
        lab.stop()


@contextmanager
def chromium():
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
