"""A real `vllm serve`, under the supervisor."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from servinglab.display import card, show
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.load.openai_target import Endpoint, checked_url
from servinglab.load.workload import Request, Send
from servinglab.machine.profiles import profile
from servinglab.sampling import PACED
from servinglab.servers import metrics
from servinglab.servers.handle import Server
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.supervisor import Supervised, split_command, stop_named
from servinglab.servers.vllm_pace import NOT_PACED, REFUSER, Pace, rehearsal_pace
from servinglab.servers.vllm_settings import ServeCommand, refuse_overrides


@dataclass(frozen=True)
class Cache:
    """The KV cache that a server really allocated."""

    blocks: int
    block_size: int

    @property
    def tokens(self) -> int:
        return self.blocks * self.block_size


class VllmServer(Server):
    """A running server, as `start_vllm` returns it. `with` stops it at the end of the block."""

    def __init__(self, url: str, api_key: str, process: Supervised | None = None) -> None:
        super().__init__(url, process, {"Authorization": f"Bearer {api_key}"})
        self.api_key = api_key
        self.model = ""
        self.max_model_len = 0
        self.startup_seconds = 0.0
        self.environment: dict[str, str] = {}
        self.paced = False

    def __repr__(self) -> str:
        return f"<VllmServer {self.model} at {self.url}{', paced' if self.paced else ''}>"

    def metrics(self) -> dict[str, float]:
        values = super().metrics()
        values.update({PACED: 1.0} if self.paced else {})
        return values

    def cache(self) -> Cache:
        settings = metrics.labels(self._fetch("/metrics"), "vllm:cache_config_info")
        return Cache(int(settings["num_gpu_blocks"]), int(settings["block_size"]))

    def count_tokens(self, prompt: str | Sequence[Mapping[str, str]]) -> int:
        """The length of a text, or of chat messages once they are in the chat template."""
        body = {"model": self.model, "prompt" if isinstance(prompt, str) else "messages": prompt}
        return int(json.loads(self._fetch("/tokenize", body))["count"])

    check_request = staticmethod(Endpoint.check_request)

    def connect(self) -> AbstractAsyncContextManager[Send[Request]]:
        """What makes a server a target for `run_load`."""
        self._fetch("/health")
        return Endpoint(f"{self.url}/v1", self.model, api_key=self.api_key).connect()

    def _learn_model(self) -> None:
        page = self._fetch("/v1/models")
        try:
            served = json.loads(page)["data"][0]
            self.model, self.max_model_len = served["id"], served["max_model_len"]
        except (ValueError, LookupError, TypeError):
            raise ServerError(_("{url} does not answer as vLLM does.", url=self.url)) from None

    def _refusal(self, status: int, body: str) -> str:
        if status != 401:
            return ""
        return _("The server wants another key. Set CLASS_SERVER_KEY or VLLM_API_KEY.")


def start_vllm(
    command: str | Sequence[str],
    *,
    url: str = "",
    name: str = "vLLM",
    quick_start: bool = True,
    quiet: bool = False,
    timeout: float = 900,
) -> VllmServer:
    """Run a `vllm serve` command and wait until it answers.

    The hardware profile adds the flags that the command leaves out, and the whole command is
    shown. A server of the same `name` is stopped first. With `url`, nothing is started and that
    server is used as it is. `quick_start=False` runs the unmodified `vllm` program.
    """
    if url:
        return _attach(url)
    given = ServeCommand(split_command(command))
    if not given.paced and (pace := rehearsal_pace()):
        given = ServeCommand([*given.words, *pace.flags()])
    wanted_port = given.wanted_port()
    hardware = profile().name
    api_key = _key(given.value("--api-key"))
    refuse_overrides(hardware)  # Bad input must not cost the learner the running server.
    stop_named(name)
    port = Port(wanted_port, server=name)
    full = given.completed(hardware, port.number)
    environment = full.environment(hardware)
    public, keys = full.without_secrets()
    began = time.monotonic()
    process = Supervised(
        name,
        public.executable(hardware, quick_start=quick_start),
        env=environment | keys,
        ports=[port],
        shown_as=full.words,
    )
    server = VllmServer(f"http://{LOOPBACK}:{port.number}", api_key, process)
    process.wait_until(lambda: server._answers("/health"), timeout=timeout)
    server.startup_seconds = time.monotonic() - began
    server.environment, server.paced = environment, full.paced
    try:
        server._learn_model()
    except BaseException:
        server.stop()
        raise
    if not quiet:
        show(lambda: card(_ready(server), tone="good", code=process.command))
    return server


def start_paced_vllm(
    command: str | Sequence[str],
    *,
    step_ms: float = Pace.step_ms,
    token_ms: float = Pace.token_ms,
    name: str = "vLLM",
    quiet: bool = False,
    timeout: float = 900,
) -> VllmServer:
    """Run a `vllm serve` command with a worker that waits in place of running the model.

    A step takes `step_ms`, and `token_ms` more for each token in it. The scheduler, the cache's
    blocks, the API and the metrics are vLLM's own. Every answer repeats one sentence up to its
    `max_tokens`. Load results, summaries, metrics and plots from this server are marked `paced`.
    """
    given = ServeCommand(split_command(command))
    for flag in filter(given.has, NOT_PACED):
        raise BadInputError(_("A paced engine runs no model. Leave out `{flag}`.", flag=flag))
    words = [*given.words, *Pace(step_ms, token_ms).flags(), "--logits-processors", REFUSER]
    return start_vllm(words, name=name, quiet=quiet, timeout=timeout)


def _ready(server: VllmServer) -> str:
    seconds = server.startup_seconds
    ready = _("Ready after {seconds:.0f} s at {url}", seconds=seconds, url=server.url)
    if server.paced:
        return f"{ready}\n" + _("This engine is paced: it runs no model, and its speed is set.")
    return ready


def _attach(url: str) -> VllmServer:
    server = VllmServer(checked_url(url), _key(os.environ.get("CLASS_SERVER_KEY", "").strip()))
    server._learn_model()
    show(
        lambda: card(
            _(
                "Using `{model}` at {url}. This cell's flags are not applied to it.",
                model=server.model,
                url=server.url,
            )
        )
    )
    return server


def _key(flag_value: str | None) -> str:
    # Never OPENAI_API_KEY: that one is for another service.
    key = flag_value or os.environ.get("VLLM_API_KEY") or "unused"
    if not (key.isascii() and key.isprintable()):
        raise BadInputError(_("An API key must be printable ASCII."))
    return key
