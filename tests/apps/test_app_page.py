"""The page's decisions, with no browser. The service is real, and its models' answers are given."""

import sys
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import streamlit as st
from streamlit.testing.v1 import AppTest

from app_support import PASSWORD, in_process, sentences, small_repository
from servinglab.apps.three_tier.api import history
from servinglab.apps.three_tier.api.failure import Failure
from servinglab.servers.web import PAGE_FOLDER
from support import eventually

SAYS = sentences("en")


class User:
    def __init__(self):
        self.page = AppTest.from_file(PAGE_FOLDER / "page.py", default_timeout=60).run()

    def press(self, key):
        next(each for each in self.page.button if each.label == SAYS[key]).click().run()
        assert not self.page.exception

    def log_in(self, name):
        self.page.text_input[0].set_value(name)
        self.page.text_input[1].set_value(PASSWORD)
        self.press("log_in")
        self.go_to("text")

    def go_to(self, view):
        self.page.radio[0].set_value(view).run()

    def send(self, text, button="classify"):
        self.page.text_area[0].set_value(text)
        self.press(button)

    @property
    def errors(self):
        return [each.value for each in self.page.error]

    @property
    def shown(self):
        return " ".join(each.proto.body for each in self.page.get("html"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return small_repository(tmp_path_factory.mktemp("models"))


@pytest.fixture
def site(repository, tmp_path, monkeypatch):
    site = SimpleNamespace(down=False, versions=[1, 2], sent_out=[])

    async def versions(_model):
        return site.versions

    async def infer(_model, version, _arrays):
        if int(version) not in site.versions:
            raise Failure(404, "unknown_version", "")
        return np.array([[0.0, 2.0]]), version

    async def create(**request):
        site.sent_out.append(request)
        choice = SimpleNamespace(message=SimpleNamespace(content="Blue"), finish_reason="length")
        return SimpleNamespace(choices=[choice], usage=None)

    def carry(_transport, request):
        if site.down:
            raise httpx.ConnectError("The service is down.")
        options = {"headers": dict(request.headers), "content": request.read()}
        reply = site.api.request(request.method, request.url.raw_path.decode(), **options)
        return httpx.Response(reply.status_code, content=reply.content)

    monkeypatch.setenv("APP_UPSTREAM_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("APP_UPSTREAM_MODEL", "hosted")
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # Streamlit replaces it.
    monkeypatch.setattr(sys, "path", [*sys.path])  # The page adds to it.
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", carry)
    st.cache_resource.clear()
    with in_process(repository, tmp_path / "app.sqlite", monkeypatch) as site.api:
        service = site.api.service
        service.triton.versions, service.triton.infer = versions, infer
        service.upstream._client.chat.completions.create = create
        site.rows = lambda: history.latest(service.database, "one", 99, history.NEWEST)
        site.user = User()
        site.user.log_in("one")
        site.calls = sys.modules["three_tier.page.calls"]
        monkeypatch.setattr(site.calls, "DOUBLE_CLICK_SECONDS", 0)
        yield site


def test_a_logout_during_an_outage_ends_the_session_and_leaves_nothing(site):
    user = site.user
    user.send("A private note.")
    token = user.page.session_state.visit.token
    site.down = True
    user.press("log_out")
    assert [box.value for box in user.page.text_input] == ["", ""]
    site.down, headers = False, {"Authorization": f"Bearer {token}"}
    assert eventually(lambda: site.api.get("/history", headers=headers).status_code == 401, 30)
    user.log_in("two")
    assert user.page.text_area[0].value == "" and "positive" not in user.shown


def test_the_input_outlasts_another_view_and_an_outage(site):
    user = site.user
    user.page.text_area[0].set_value("I love it.")
    user.go_to("history")
    site.down = True
    user.go_to("text")
    user.press("classify")
    assert user.errors == [SAYS["api_down"]]
    site.down = False
    user.press("classify")
    assert [row["input"] for row in site.rows()] == ["I love it."]


@pytest.mark.parametrize(("next_user", "text"), [("one", "My draft."), ("two", "")])
def test_after_a_session_ends_only_the_same_user_gets_the_input_back(next_user, text, site):
    site.api.service.accounts.set_password("one", PASSWORD)
    site.user.send("My draft.")
    assert site.user.page.warning[0].value == SAYS["not_logged_in"]
    site.user.log_in(next_user)
    assert site.user.page.text_area[0].value == text


def test_a_double_click_is_one_row_and_a_later_click_is_another(site):
    for window, rows in ((600, 1), (600, 1), (0, 2)):
        site.calls.DOUBLE_CLICK_SECONDS = window
        site.user.send("I love it.")
        assert len(site.rows()) == rows and "positive (88%)" in site.user.shown
    site.user.page.text_area[0].set_value("Another text.").run()
    assert "positive" not in site.user.shown


def test_a_tick_sends_one_question_out_whole_and_a_cut_answer_says_so(site):
    user = site.user
    user.go_to("question")
    user.page.checkbox[0].check()
    user.send("Name a colour.", "ask")
    assert user.page.warning[0].value == SAYS["cut_short"]
    assert not user.page.checkbox[0].value
    user.send("A patient's notes.", "ask")
    assert user.errors == [SAYS["regulated"]]
    [request] = site.sent_out
    assert set(request) == {"model", "messages"}


@pytest.mark.parametrize("chosen", ["1", "2"])
def test_a_version_is_never_replaced_by_another(chosen, site):
    user = site.user
    user.page.selectbox[-1].set_value(chosen).run()
    for site.versions in ([], [3]):
        user.send("I love it.")
        assert (user.page.selectbox[-1].value, user.errors) == (chosen, [SAYS["unknown_version"]])
    site.versions = [1, 2, 3]
    user.press("classify")
    assert [row["version"] for row in site.rows()] == [chosen]


def test_unread_words_are_named_as_plain_text(site):
    user = site.user
    user.send("정말 최악")
    assert (user.errors, site.rows()) == ([SAYS["unreadable_text"]], [])
    user.send("We all loved the 김치 there.")
    assert user.page.warning[0].value == SAYS["partly_read"]
    assert user.page.text[0].value == "Not read: 김치"


@pytest.mark.parametrize("button", ["delete", "delete_all"])
def test_a_deleted_text_leaves_the_page_too(button, site):
    user = site.user
    user.send("A private note.")
    user.go_to("history")
    user.press(button)
    assert len(site.rows()) == 1
    user.press(f"{button}_confirm")
    assert site.rows() == []
    user.go_to("text")
    assert user.page.text_area[0].value == "" and "positive" not in user.shown
