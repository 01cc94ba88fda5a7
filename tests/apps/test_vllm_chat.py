"""Our vLLM deployment: copied out, launched by `serve run`, and called by the SDK."""

import http.client
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import httpx
import openai
import pytest

from servinglab import profile, run_command, start_ray, vllm_replica
from servinglab.machine.models import is_downloaded
from servinglab.paths import PACKAGE
from support import eventually

pytestmark = pytest.mark.slow

MODEL = profile().model
ASK = {"model": MODEL, "temperature": 0, "messages": [{"role": "user", "content": "Count to 30."}]}
LONG = ASK | {"max_tokens": 1900, "ignore_eos": True}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    shutil.copy(PACKAGE / "apps/vllm_chat.py", folder)
    engine, actor = vllm_replica(MODEL)
    arguments = [f"{key}={value}" for key, value in engine.items()]
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", str(int(is_downloaded(MODEL))))
        for name, value in actor["runtime_env"]["env_vars"].items():
            patch.setenv(name, value)
        with start_ray("ray start --head --num-cpus 2", address="") as cluster:
            launch = ["serve", "run", "--non-blocking", "vllm_chat:build"]
            run_command([*launch, *arguments, f"num_gpus={actor['num_gpus']}"])
            yield cluster.url


@pytest.fixture
def chat(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        assert [model.id for model in client.models.list()] == [MODEL]
        yield client.chat.completions.create


def stats(url):
    return httpx.get(f"{url}/stats", timeout=60).json()


def test_a_stream_and_a_whole_answer_agree(chat, url):
    before = stats(url)["generated_tokens"]
    whole = chat(**ASK, max_tokens=12)
    assert stats(url)["generated_tokens"] - before == whole.usage.completion_tokens == 12
    assert whole.usage.total_tokens == whole.usage.prompt_tokens + 12
    *chunks, last = chat(**ASK, max_tokens=12, stream=True, stream_options={"include_usage": True})
    assert "".join(c.choices[0].delta.content for c in chunks) == whole.choices[0].message.content
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [c.choices[0].finish_reason for c in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert (last.choices, last.usage) == ([], whole.usage)
    assert len({chunk.id for chunk in chunks} | {whole.id}) == 2


def test_a_stop_text_ends_the_answer(chat):
    text = chat(**ASK, max_completion_tokens=8).choices[0].message.content
    stopped = chat(**ASK, stop=text[-3:]).choices[0]
    assert (stopped.finish_reason, stopped.message.content) == (
        "stop",
        text.partition(text[-3:])[0],
    )


def test_content_parts_and_null_options_are_understood(chat):
    parts = [{"role": "user", "content": [{"type": "text", "text": "Count to 30."}]}]
    nulls = dict.fromkeys(["top_p", "n", "seed", "stream", "presence_penalty"])
    same = chat(**ASK | {"messages": parts}, max_tokens=1, **nulls)
    assert same.usage == chat(**ASK, max_tokens=1).usage


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "kind", "cause"),
    [
        ({"model": "other"}, openai.NotFoundError, "does not exist"),
        ({"max_tokens": 5000}, openai.BadRequestError, "2048 tokens"),
        ({"messages": []}, openai.BadRequestError, "messages"),
        ({"messages": [{"role": "user", "content": "a " * 3000}]}, openai.BadRequestError, "2048"),
        ({"n": 2}, openai.BadRequestError, "n:"),
        ({"stop": ""}, openai.BadRequestError, "stop"),
        ({"extra_body": {"tools": [{}]}}, openai.BadRequestError, "tools"),
    ],
)
def test_errors_have_openais_shape(chat, change, kind, cause, stream):
    with pytest.raises(kind) as caught:
        chat(**ASK | change, stream=stream)
    assert cause in caught.value.body["message"]
    assert caught.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"\xff",
        b'{"model": "%s", "messages": [{"role": "user", "content": "\\ud800"}]}' % MODEL.encode(),
    ],
)
def test_a_broken_body_is_a_400(url, body):
    headers = {"Content-Type": "application/json"}
    reply = httpx.post(f"{url}/v1/chat/completions", content=body, headers=headers)
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_aborts_its_generation(url, stream):
    before = stats(url)["generated_tokens"]
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    body, headers = json.dumps(LONG | {"stream": stream}), {"Content-Type": "application/json"}
    connection.request("POST", "/v1/chat/completions", body, headers)
    assert eventually(lambda: stats(url)["generated_tokens"] > before, 60)
    connection.close()
    assert eventually(lambda: stats(url)["running"] == 0, 60)
    assert stats(url)["generated_tokens"] - before < LONG["max_tokens"]


def test_built_for_serve_run_it_batches_more_than_five(chat, url):
    with ThreadPoolExecutor(10) as pool:
        list(
            pool.map(lambda _: chat(**ASK, max_tokens=40, extra_body={"ignore_eos": 1}), range(10))
        )
    assert stats(url)["peak_running"] > 5
