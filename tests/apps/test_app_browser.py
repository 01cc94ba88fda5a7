"""The Streamlit page in Chromium: on its own in each language, and inside lesson 15."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from app_support import COFFEE, PASSWORD, saved, sentences
from browser import CHROMIUM, chromium, jupyterlab, panel_of, photograph, run_cells_before
from servinglab import pretrained_repository, start_streamlit, start_triton, start_uvicorn
from servinglab.apps.three_tier.api import Accounts, Database, history
from servinglab.book.execute import load
from servinglab.chapters import named
from servinglab.i18n import LANGUAGES
from servinglab.servers.app import COMMAND
from servinglab.servers.web import PAGE_FOLDER
from support import eventually, free_port

HOSTILE = "I love <img src=x onerror=alert(1)> **it** ![a](/leak) $x$ :red[so]"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]


class Visitor:
    def __init__(self, page, language):
        self.page, self.says = page, sentences(language)

    def button(self, key):
        return self.page.get_by_role("button", name=self.says[key], exact=True)

    def box(self, key):
        return self.page.get_by_role("textbox", name=self.says[key], exact=True)

    def sees(self, key):
        expect(self.page.get_by_text(self.says[key]).first).to_be_visible()

    def press(self, key):
        self.button(key).click()

    def write(self, key, text):
        self.box(key).fill(text)

    def go_to(self, key):
        self.page.get_by_role("radiogroup").get_by_text(self.says[key], exact=True).click()

    def log_in(self, name, password=PASSWORD):
        self.write("name", name)
        self.write("password", password)
        self.press("log_in")

    def classify(self, name, content):
        file = {"name": name, "mimeType": "image/jpeg", "buffer": content}
        self.page.locator('input[type="file"]').set_input_files(file)

        def answered():
            return self.page.locator('.answer, [data-testid="stAlert"]')

        expect(self.page.get_by_text(name)).to_be_visible()
        expect(answered()).to_have_count(0)
        self.press("classify")
        return answered()


class Site:
    """The three real tiers. The service and the page come back at the same addresses."""

    def __init__(self, folder):
        self.models = pretrained_repository(folder / "models")
        flags = ["--model-control-mode=explicit", "--load-model=*"]
        self.triton = start_triton(["tritonserver", "--model-repository", self.models, *flags])
        self.database, self._ports = Database(folder / "app.sqlite"), (free_port(), free_port())
        self._settings = {
            "APP_TRITON": self.triton.grpc_address,
            "APP_REPOSITORY": self.models,
            "APP_DATABASE": folder / "app.sqlite",
            "APP_UPSTREAM_URL": f"http://127.0.0.1:{free_port()}/v1",  # Nobody listens there.
            "APP_UPSTREAM_MODEL": "hosted",
        }
        self.start_api()
        self.start_page()

    def start_api(self):
        self.api = start_uvicorn(f"{COMMAND} --port {self._ports[0]}", env=self._settings)

    def start_page(self):
        command = ["streamlit", "run", PAGE_FOLDER / "page.py", f"--server.port={self._ports[1]}"]
        self.page = start_streamlit(command, env={"APP_API_URL": self.api.url})

    def add(self, name):
        Accounts(self.database).set_password(name, PASSWORD)
        return name

    def visit(self, page, language, name):
        page.goto(f"{self.page.url}/?lang={language}")
        user = Visitor(page, language)
        user.log_in(self.add(name))
        user.sees("log_out")
        return user

    def status(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(f"{self.api.url}/history", headers=headers).status_code

    def inputs(self, name):
        return [row["input"] for row in history.latest(self.database, name, 99, history.NEWEST)]


@pytest.fixture(scope="module")
def tiers(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("site"))


def stored(page):
    return page.evaluate("Object.values(sessionStorage).join() + Object.values(localStorage)")


def token_in(page):
    assert eventually(lambda: '"token"' in stored(page), 30)
    return re.search(r'"token":"(.+?)"', stored(page))[1]


@pytest.fixture
def page():
    with chromium() as opened:
        opened.requested = []
        opened.on("request", lambda request: opened.requested.append(request.url))
        opened.on("websocket", lambda socket: opened.requested.append(socket.url))
        yield opened


def elsewhere(page, url):
    host = re.match(r"http(://[^/]+)", url)[1]
    here = (f"http{host}/", f"ws{host}/", "data:", "blob:")
    return [each for each in page.requested if not each.startswith(here) or "leak" in each]


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_user_logs_in_and_reads_the_label(language, tiers, page):
    page.goto(f"{tiers.page.url}/?lang={language}")
    user = Visitor(page, language)
    user.log_in(tiers.add(language), "wrong")
    expect(page.get_by_text(user.says["wrong_password"])).to_be_visible()
    photograph(page, f"app-login-{language}")
    user.log_in(language)

    photo = saved(COFFEE, "JPEG")
    expect(user.classify("cut.jpg", photo[:5000])).to_have_text(user.says["damaged_picture"])
    expect(user.classify("커피.jpg", photo)).to_contain_text("espresso")
    expect(page.get_by_test_id("stVegaLiteChart").locator("svg, canvas").first).to_be_visible()
    photograph(page, f"app-picture-{language}")

    user.go_to("text")
    user.write("write_text", HOSTILE)
    user.press("classify")
    expect(page.locator(".answer")).to_contain_text(
        re.compile("|".join(user.says["labels"].values()))
    )
    photograph(page, f"app-text-{language}")
    user.go_to("history")
    expect(page.locator(".given")).to_have_text([HOSTILE, "커피.jpg"])
    photograph(page, f"app-history-{language}")
    assert elsewhere(page, tiers.page.url) == []


def test_the_login_and_the_input_outlast_another_view_a_reload_and_a_restart(tiers, page):
    user = tiers.visit(page, "id", "reloads")
    expect(user.classify("IMG_1.HEIC", saved(COFFEE, "HEIF"))).to_contain_text("espresso")
    user.go_to("text")
    user.write("write_text", "Half a")
    user.go_to("history")
    expect(page.locator(".given")).to_have_count(1)
    user.go_to("text")
    expect(user.box("write_text")).to_have_value("Half a")
    user.write("write_text", "Half a thought")  # The box still has the focus.
    page.reload()
    expect(user.box("write_text")).to_have_value("Half a thought")
    user.go_to("picture")
    expect(page.get_by_text("IMG_1.HEIC")).to_be_visible()
    expect(page.locator(".answer")).to_contain_text("espresso")
    photograph(page, "app-reloaded")
    token = token_in(page)
    assert token not in str([page.url, page.requested, page.context.cookies()])

    tiers.page.stop()
    tiers.start_page()
    user.press("classify")  # Streamlit reconnects by itself, and draws again at the next click.
    expect(page.get_by_text("IMG_1.HEIC")).to_have_count(0)  # It was in that process's memory.
    user.go_to("text")
    expect(user.box("write_text")).to_have_value("Half a thought")

    tiers.page.stop()
    tiers.start_page()
    user.press("log_out")  # The new process has never drawn this button.
    expect(user.box("password")).to_be_visible()
    assert eventually(lambda: tiers.status(token) == 401, 30)


def test_a_logout_outlasts_an_outage_in_every_tab_and_at_the_service(tiers, page):
    user = tiers.visit(page, "ko", "leaves")
    with page.expect_popup() as opened:
        page.evaluate("open(location.href, '', 'noopener')")
    other = tiers.visit(opened.value, "ko", "leaves too")
    tokens = [token_in(tab) for tab in (page, other.page)]
    page.bring_to_front()
    user.go_to("text")
    user.write("write_text", "A private note.")
    tiers.api.kill()
    try:
        user.press("classify")
        user.sees("api_down")
        page.reload()
        expect(user.box("write_text")).to_have_value("A private note.")
        photograph(page, "app-outage")
        user.button("log_out").press("Enter")
        for each in (user, other):
            expect(each.box("name")).to_have_value("")
        assert eventually(lambda: not re.search("token|private", stored(page) + stored(other.page)))
    finally:
        tiers.start_api()

    assert eventually(lambda: set(map(tiers.status, tokens)) == {401}, 30)
    user.log_in(tiers.add("comes next"))
    user.go_to("text")
    expect(user.box("write_text")).to_have_value("")
    user.press("log_out")
    expect(user.box("name")).to_have_value("")
    page.reload()
    expect(user.box("password")).to_be_visible()


def test_a_double_click_is_one_row_and_a_tick_is_for_one_question(tiers, page):
    user = tiers.visit(page, "en", "clicks")
    user.go_to("text")
    for text, pause in (("I love it.", 0), ("I hate it.", 200)):
        user.write("write_text", text)
        user.button("classify").dblclick(delay=pause)
        expect(page.locator(".answer")).to_contain_text("negative" if pause else "positive")
    user.go_to("question")
    user.write("write_question", "May this leave?")
    page.get_by_text(user.says["cleared"]).click()
    expect(page.get_by_role("checkbox")).to_be_checked()
    user.button("ask").dblclick(delay=100)
    user.sees("upstream_failed")
    expect(page.get_by_role("checkbox")).not_to_be_checked()
    user.write("write_question", "And this?")
    user.press("ask")
    user.sees("regulated")
    assert tiers.inputs("clicks") == ["I hate it.", "I love it."]


def test_a_phone_reads_pages_through_and_deletes_the_history(tiers, page):
    reply = {"model": "sentiment", "version": "1", "served_by": "triton", "probability": 1}
    for number in range(61):
        text = f"{number}: The nurse was kind, and the ward was quiet at night. {'x' * 60}"
        history.record(tiers.database, "phone", text, reply | {"answer": "positive"})
    page.set_viewport_size({"width": 360, "height": 740})
    user, given = tiers.visit(page, "ko", "phone"), page.locator(".given")
    user.go_to("text")
    user.write("write_text", "정말 최악이에요 😡")
    user.press("classify")
    user.sees("unreadable_text")
    page.get_by_test_id("stAlert").scroll_into_view_if_needed()
    photograph(page, "app-phone-unreadable")
    user.go_to("history")
    for first in (60, 40, 20):
        expect(given.first).to_contain_text(f"{first}: ")
        box = given.first.bounding_box()
        assert box["width"] > 270 and box["x"] + box["width"] <= 360
        photograph(page, "app-phone-history")
        user.press("older")
    expect(given).to_have_text([re.compile("^0: ")])
    left = user.button("delete").bounding_box()["x"]
    user.press("delete")
    assert user.button("cancel").bounding_box()["x"] == left  # where a second click would land
    assert len(tiers.inputs("phone")) == 61
    photograph(page, "app-phone-delete")
    user.press("delete_confirm")
    expect(given).to_have_count(20)
    assert len(tiers.inputs("phone")) == 60
    user.press("delete_all")
    user.press("delete_all_confirm")
    user.sees("no_history")


def test_an_unloaded_version_stays_chosen_and_no_other_answers(tiers, page):
    user = tiers.visit(page, "en", "chooses")
    page.get_by_role("combobox", name="Version").click()
    page.get_by_role("option", name="1").click()
    expect(user.classify("a.png", saved(COFFEE))).to_contain_text("espresso")
    expect(page.get_by_text("resnet, version 1")).to_be_visible()
    config = tiers.models / "resnet/config.pbtxt"
    config.write_text(config.read_text().replace("all { }", "latest { num_versions: 1 }"))
    tiers.triton.load("resnet")
    page.reload()
    user.sees("unknown_version")
    page.wait_for_timeout(2000)  # Or the press would count as the second half of a double click.
    user.press("classify")
    expect(page.locator(".answer")).to_have_count(0)
    photograph(page, "app-version")
    assert tiers.inputs("chooses") == ["a.png"]


def test_a_dead_tier_is_a_sentence_and_not_a_traceback(tiers, page):
    tiers.triton.kill()
    user = tiers.visit(page, "ko", "unlucky")
    expect(user.classify("a.png", saved(COFFEE))).to_have_text(user.says["triton_down"])
    photograph(page, "app-down")
    tiers.api.kill()
    user.go_to("history")
    expect(page.get_by_text(user.says["api_down"])).to_be_visible()
    expect(page.get_by_test_id("stException")).to_have_count(0)


def test_the_lesson_shows_the_page_through_jupyterlabs_port_alone(page, tmp_path):
    """That one port is all that a learner on a remote machine has."""
    chapter = named("15")
    path = chapter.relative("lesson", "id")
    with jupyterlab(tmp_path / "작업 폴더", "id") as address:
        file = tmp_path / "작업 폴더" / path
        file.write_text(file.read_text().replace("QUICK = False", "QUICK = True"))
        page.goto(address)
        panel_of(page, "index.ipynb").locator(f'a[href*="{path}"]').click()
        lesson = panel_of(page, path)
        run_cells_before("page-read", lesson, load(chapter, "lesson", "id"))
        expect(lesson.locator(".widget-html iframe")).to_be_attached(timeout=600_000)
        lesson.locator(".widget-html").scroll_into_view_if_needed()
        name, password = lesson.locator(".widget-html code").all_text_contents()
        user = Visitor(lesson.frame_locator(".widget-html iframe"), "id")
        user.log_in(name, password)
        expect(user.classify("kopi.png", saved(COFFEE))).to_contain_text("espresso")
        photograph(page, "app-in-lesson")
        lesson.locator(".widget-html iframe").evaluate("frame => frame.src = frame.src")
        expect(user.button("remove")).to_be_visible()  # The login and the picture are still there.
        assert elsewhere(page, address) == []

        lesson.locator("h2").last.click(position={"x": 3, "y": 10})
        page.keyboard.press("Control+s")
        assert eventually(lambda: "widget-view" in file.read_text(), 60)
        assert password not in file.read_text()
        lesson.locator(".jp-CodeCell .jp-InputPrompt").last.click()
        page.keyboard.press("Control+Enter")
        expect(lesson.locator(".widget-html iframe")).to_have_count(0)
