"""Checks for lab 17."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import Any

import openai
import tritonclient.grpc as library

from servinglab.checks.observe import counted
from servinglab.checks.outcome import Wrong, call, compare, exercise, number
from servinglab.checks.triton_lab import deploy_sleepy, seconds, start_empty
from servinglab.i18n import _
from servinglab.load.triton_target import infer_inputs
from servinglab.servers.faults import start_fault_proxy
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.triton import TritonServer
from servinglab.servers.vllm import start_vllm

INPUT_PRICE, OUTPUT_PRICE = 3, 15
CALLS = 40


class Site:
    """The lab's servers."""

    def __init__(self, model: str) -> None:
        flags = ["--max-model-len", "512", "--served-model-name", "hosted"]
        flags += ["--kv-cache-memory-bytes", "512M"]  # Triton needs the rest of a GPU.
        command = ["vllm", "serve", model, *flags, "--api-key", secrets.token_hex(16)]
        self.upstream = start_vllm(command)
        self.proxy = start_fault_proxy(self.upstream.url)
        self.tritons = [_triton(index) for index in range(2)]
        self._nobody = Port()
        self.closed_address = f"{LOOPBACK}:{self._nobody.number}"

    def client(self) -> openai.OpenAI:
        url, key = f"{self.upstream.url}/v1", self.upstream.api_key
        return openai.OpenAI(base_url=url, api_key=key, timeout=120, max_retries=0)

    def stop(self) -> None:
        for server in (*self.tritons, self.proxy, self.upstream):
            server.stop()
        self._nobody.release()


def start(model: str) -> Site:
    return Site(model)


@exercise
def cost(function: Callable[..., Any], site: Site) -> str:
    question = "Name three rivers, and say where each one flows."
    with site.client() as client:
        answer, used = counted(site.upstream, function, client, question, INPUT_PRICE, OUTPUT_PRICE)
    given, made = used.prompt_tokens / 1e6, used.output_tokens / 1e6
    right = given * INPUT_PRICE + made * OUTPUT_PRICE
    one_price = _("Input and output tokens each have their own price.")
    mistakes = {
        (given + made) * INPUT_PRICE: one_price,
        (given + made) * OUTPUT_PRICE: one_price,
        given * OUTPUT_PRICE + made * INPUT_PRICE: _("The two prices are swapped."),
        right * 1e6: _("The prices are for a million tokens."),
    }
    compare(number(answer), right, mistakes, _("Take both token counts from the reply's `usage`."))
    return _("That matches the server's own count of tokens: ${cost:.6f}.", cost=right)


@exercise
def access(function: Callable[[str, str], Any], site: Site) -> str:
    url, key = site.upstream.url, site.upstream.api_key
    site.proxy.reset()
    site.proxy.inject(status=403, times=None)
    cases = [
        (f"{url}/v1", key, "ok", "200"),
        (f"{url}/v1", "expired", "key", "401"),
        (f"{site.proxy.url}/v1", key, "permission", "403"),
        (url, key, "url", "404"),
        (f"http://{site.closed_address}/v1", key, "network", "ConnectError"),
    ]
    for base_url, their_key, right, result in cases:
        if (answer := call(function, base_url, their_key)) != right:
            raise Wrong(
                _(
                    "This case gives {result}, which means {right!r}. You returned {answer!r}.",
                    result=result,
                    right=right,
                    answer=answer,
                )
            )
    return _("You told all five cases apart.")


@exercise
def router(function: Callable[..., Any], site: Site) -> str:
    marks: list[dict[str, bool]] = [{"regulated": False}, {"regulated": True}, {}]
    for up, model, mark in product((True, False), ("own", "general"), marks):
        request = {"model": model, "text": "Patient 7 is recovering.", **mark}
        answer, sent = _routed(function, site, dict(request), triton_up=up)
        cleared = mark.get("regulated") is False
        case = f"{request}, Triton {'✓' if up else '✗'}"
        if sent and not cleared:
            hint = _("A regulated request reached the upstream.")
            hint = hint if mark else _("An unmarked request reached the upstream. Fail closed.")
            raise Wrong(f"{hint}\n{case}")
        right = "own" if up and model == "own" else "hosted" if cleared else "refused"
        if answer != right or sent != (right == "hosted"):
            hints = {
                "own": _("This one should be answered by `own` alone."),
                "hosted": _("This one may leave, so `hosted` should answer it, once."),
                "refused": _("This one should be refused."),
            }
            raise Wrong(f"{hints[right]}\n{case}")
    return _("In twelve cases, the upstream counted only the requests that were cleared.")


@exercise
def balance(function: Callable[[list[str]], Any], site: Site) -> str:
    client = call(function, [server.grpc_address for server in site.tritons])
    if not isinstance(client, library.InferenceServerClient):
        raise Wrong(_("Return one `triton.InferenceServerClient`."))
    first, second = site.tritons
    with client:
        with first.count_batches("sleepy") as one, second.count_batches("sleepy") as two:
            for _call in range(CALLS):
                call(_infer, client)
        shares = _("The servers answered {one} and {two}.", one=one.total(), two=two.total())
        if not (one and two):
            hint = _("Give gRPC both, as `ipv4:A,B`, and choose `round_robin`.")
            raise Wrong(f"{shares} {hint}")
        first.kill()
        try:
            with suppress(library.InferenceServerException):  # It may not have noticed yet.
                _infer(client)
            for _call in range(CALLS):
                call(_infer, client)
        finally:
            site.tritons[0] = _triton(0)
    return f"{shares} {_('After one was killed, the other answered them all.')}"


def _triton(index: int) -> TritonServer:
    server = start_empty(name=f"Triton {index + 1}", quiet=True)
    deploy_sleepy(server, "sleepy", "max_batch_size: 1")
    return server


def _infer(client: Any) -> Any:
    return client.infer("sleepy", infer_inputs(library, seconds(0.005)), client_timeout=30)


def _routed(
    function: Callable[..., Any], site: Site, request: dict[str, Any], *, triton_up: bool
) -> tuple[Any, int]:
    """The learner's answer, and how many requests the upstream itself counted meanwhile."""

    def own(_text: str) -> str:
        address = site.tritons[0].grpc_address if triton_up else site.closed_address
        with library.InferenceServerClient(address) as client:
            _infer(client)
        return "own"

    def hosted(text: str) -> str:
        with site.client() as client:
            said: Any = [{"role": "user", "content": str(text)}]
            client.chat.completions.create(model="hosted", messages=said, max_tokens=1)
        return "hosted"

    before = site.upstream.metrics()["http_requests_total"]
    answer = call(function, request, own, hosted)
    return answer, int(site.upstream.metrics()["http_requests_total"] - before)
