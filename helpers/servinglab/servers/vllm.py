"""A real `vllm serve`, under the supervisor."""

import http.client
import json
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from servinglab.diagnose.startup import readable
from servinglab.display import card, show
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.load.openai_target import Endpoint, checked_url, is_loopback
from servinglab.load.workload import Request, Send
from servinglab.machine.profiles import profile
from servinglab.sampling import Recording
from servinglab.servers import metrics
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.processes import memory_bytes
from servinglab.servers.supervisor import Supervised, split_command, stop_named
from servinglab.servers.vllm_settings import ServeCommand, refuse_overrides


@dataclass(frozen=True)
class Cache:
    """The KV cache that a server really allocated."""

    blocks: int
    block_size: int

    @property
    def tokens(self) -> int:
        return self.blocks * self.block_size


class VllmServer:
    """A running server, as `start_vllm` returns it. `with` stops it at the end of the block."""

    def __init__(self, url: str, api_key: str, process: Supervised | None = None) -> None:
        self.url = url
        self.api_key = api_key
        self.model = ""
        self.max_model_len = 0
        self.startup_seconds = 0.0
        self.environment: dict[str, str] = {}
        self._process = process
        # Built once: it loads the certificate store, and `watch` fetches many times a second.
        proxies = urllib.request.ProxyHandler({} if is_loopback(url) else None)
        self._opener = urllib.request.build_opener(proxies)

    def __enter__(self) -> "VllmServer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<VllmServer {self.model} at {self.url}>"

    def stop(self) -> None:
        """End the server and its engine. A server that was given by URL is left running."""
        if self._process:
            self._process.stop()

    def log(self, pattern: str = "") -> str:
        """The log's lines that match a regular expression, without their prefixes."""
        return "\n".join(line for line in readable(self._own().log()) if re.search(pattern, line))

    def memory_bytes(self) -> int:
        """The RAM that the server's processes hold. GPU memory is not included."""
        return memory_bytes(self._own().processes())

    def metrics(self) -> dict[str, float]:
        """/metrics as it is now, by vLLM's own names, summed over labels."""
        return metrics.totals(self._fetch("/metrics"))

    def watch(self, interval: float = 0.2) -> Recording:
        """Record `metrics()` during a `with` block."""
        return Recording(self.metrics, interval)

    def cache(self) -> Cache:
        settings = metrics.labels(self._fetch("/metrics"), "vllm:cache_config_info")
        return Cache(int(settings["num_gpu_blocks"]), int(settings["block_size"]))

    def count_tokens(self, prompt: str | Sequence[Mapping[str, str]]) -> int:
        """The length of a text, or of chat messages once they are in the chat template."""
        body = {"model": self.model, "prompt" if isinstance(prompt, str) else "messages": prompt}
        return int(json.loads(self._fetch("/tokenize", body))["count"])

    def connect(self) -> AbstractAsyncContextManager[Send[Request]]:
        """What makes a server a target for `run_load`."""
        self._fetch("/health")
        return Endpoint(self.url, self.model, api_key=self.api_key).connect()

    def _answers(self) -> bool:
        try:
            self._fetch("/health")
        except ServerError:
            return False
        return True

    def _learn_model(self) -> None:
        page = self._fetch("/v1/models")
        try:
            served = json.loads(page)["data"][0]
            self.model, self.max_model_len = served["id"], served["max_model_len"]
        except (ValueError, LookupError, TypeError):
            raise ServerError(_("{url} does not answer as vLLM does.", url=self.url)) from None

    def _own(self) -> Supervised:
        if self._process is None:
            raise ServerError(_("Only a server that this notebook started can be inspected."))
        return self._process

    def _fetch(self, path: str, body: object = None) -> str:
        if self._process and not self._process.running:
            stopped = _("The server is not running. Run its start cell again.")
            raise ServerError(f"{stopped}\n{self._process.log_path}")
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        request.add_unredirected_header("Authorization", f"Bearer {self.api_key}")
        try:
            with self._opener.open(request, timeout=15) as reply:
                return str(reply.read().decode(errors="replace"))
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == 401:
                raise ServerError(_("The server wants a key. Set VLLM_API_KEY.")) from None
            reason = getattr(error, "reason", error)
            message = _("Cannot reach {host}: {reason}", host=self.url + path, reason=reason)
            raise ServerError(message) from None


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
    wanted_port = given.wanted_port()
    hardware = profile().name
    api_key = _key(given.value("--api-key"))
    refuse_overrides(hardware)  # Bad input must not cost the learner the running server.
    stop_named(name)
    port = Port(wanted_port)
    full = given.completed(hardware, port.number)
    environment = full.environment(hardware)
    began = time.monotonic()
    process = Supervised(
        name,
        full.executable(hardware, quick_start=quick_start),
        env=environment,
        ports=[port],
        shown_as=full.words,
    )
    server = VllmServer(f"http://{LOOPBACK}:{port.number}", api_key, process)
    process.wait_until(server._answers, timeout=timeout)
    server.startup_seconds = seconds = time.monotonic() - began
    server.environment = environment
    try:
        server._learn_model()
    except BaseException:
        server.stop()
        raise
    if not quiet:
        show(
            lambda: card(
                _("Ready after {seconds:.0f} s at {url}", seconds=seconds, url=server.url),
                tone="good",
                code=process.command,
            )
        )
    return server


def _attach(url: str) -> VllmServer:
    server = VllmServer(checked_url(url), _key(None))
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
