"""Routing between two real Tritons and a real vLLM that wants a key."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from streamlit.testing.v1 import AppTest

from app_support import refusal
from servinglab import (
    pretrained_repository,
    profile,
    run_load,
    start_app,
    start_fault_proxy,
    start_triton,
    start_vllm,
)
from servinglab.apps.three_tier.page.visit import Visit
from servinglab.servers.web import PAGE_FOLDER
from support import eventually, part

break_even_requests = part("hybrid_routing", "widgets").break_even_requests

KEY = "a-key-for-this-test"
OWN, GENERAL = {"model": "sentiment", "text": "I love it."}, {"text": "Hello.", "max_tokens": 4}
CLEARED = {"regulated": False}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    models = pretrained_repository(tmp_path_factory.mktemp("models"), "sentiment")
    vllm = start_vllm(f"vllm serve {profile().model} --max-model-len 512 --api-key {KEY}")
    proxy = start_fault_proxy(vllm.url)
    tritons = [start_triton(f"tritonserver --model-repository {models}", name=n) for n in "ab"]
    settings = {
        "APP_TRITON": f"ipv4:{','.join(triton.grpc_address for triton in tritons)}",
        "APP_REPOSITORY": models,
        "APP_UPSTREAM_URL": f"{proxy.url}/v1",
        "APP_UPSTREAM_MODEL": vllm.model,
        "APP_UPSTREAM_KEY": KEY,
        "APP_INPUT_PRICE": 3,
        "APP_OUTPUT_PRICE": 15,
    }
    app = start_app(settings)
    return SimpleNamespace(vllm=vllm, proxy=proxy, tritons=tritons, app=app, settings=settings)


def ask(app, body):
    return app.client.post("/ask", json=body)


@pytest.mark.slow
def test_the_cost_follows_the_upstreams_own_token_counts(site):
    with site.vllm.watch() as counted:
        reply = ask(site.app, GENERAL | CLEARED).json()
    given, made = (counted.increase(f"vllm:{n}_tokens_total") for n in ("prompt", "generation"))
    assert reply["cost"] == pytest.approx((3 * given + 15 * made) / 1e6)
    assert reply["cut_short"] == (made == GENERAL["max_tokens"])


@pytest.mark.slow
def test_an_upstreams_failure_is_ours_and_never_quotes_the_key(site):
    for theirs, ours in {401: 502, 429: 503, 500: 502}.items():
        site.proxy.inject(status=theirs, message=f"Bad key {KEY}")
        reply = ask(site.app, GENERAL | CLEARED)
        assert refusal(reply) == (ours, "upstream_failed")
        assert KEY not in reply.text + site.app.log()
    with start_app(site.settings | {"APP_UPSTREAM_DEADLINE_S": 1}, name="impatient") as app:
        site.proxy.inject(delay=30)
        assert refusal(ask(app, GENERAL | CLEARED)) == (504, "deadline")


@pytest.mark.slow
def test_the_page_sends_a_question_out_only_when_the_box_is_ticked(site, monkeypatch):
    monkeypatch.setenv("APP_API_URL", site.app.url)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # Streamlit replaces it.
    page = AppTest.from_file(PAGE_FOLDER / "page.py", default_timeout=120)
    page.session_state.visit = Visit(site.app.user, site.app.token)
    page.run().radio[0].set_value("question").run()
    for ticked in (False, True):
        page.text_area[0].set_value("Name a colour.")
        page.checkbox[0].set_value(ticked)
        with site.vllm.watch() as counted:
            next(button for button in page.button if button.label == "Ask").click().run()
        assert counted.increase("http_requests_total") == len(page.text) == ticked
        assert (len(page.error), len(page.exception)) == (not ticked, 0)
        assert not page.checkbox[0].value


@pytest.mark.slow
def test_regulated_requests_stay_home_while_tritons_die_one_by_one(site):
    def answered(triton):
        return triton.metrics()["nv_inference_request_success_total"]

    target, before = site.app.endpoint("/ask"), site.vllm.metrics()["http_requests_total"]
    with ThreadPoolExecutor() as pool:
        load = pool.submit(run_load, target, [OWN | {"regulated": True}] * 500, concurrency=16)
        assert eventually(lambda: min(map(answered, site.tritons)) > 20, 60)
        site.tritons[0].kill()
        assert load.result().ok.all()
    site.tritons[1].kill()
    for body, status in ((OWN, 503), (GENERAL, 403)):
        assert set(
            run_load(target, [body, body | {"regulated": True}] * 20, concurrency=8).status
        ) == {status}
        for mark in (
            {"regulated": 0},
            {"regulated": "false"},
            {"regulated": None},
            {"regulted": False},
        ):
            assert refusal(ask(site.app, body | mark)) == (400, "bad_request")
    assert site.app.client.post("/classify/text", json={"text": "Hi."}).status_code == 503
    assert refusal(ask(site.app, OWN | CLEARED | {"model": "typo"})) == (404, "unknown_model")
    assert site.vllm.metrics()["http_requests_total"] == before

    reply = ask(site.app, OWN | CLEARED).json()
    assert reply["served_by"] == "fallback" and reply["answer"] in ("negative", "positive")
    assert site.vllm.metrics()["http_requests_total"] == before + 1


@pytest.mark.parametrize(
    ("per_request", "upkeep", "even"), [(1, 0, 60), (1, 30, 90), (1, 50, 170), (0.5, 0, None)]
)
def test_break_even_allows_for_a_servers_capacity(per_request, upkeep, even):
    assert break_even_requests(per_request, rent=60, per_server=100, upkeep=upkeep) == even
