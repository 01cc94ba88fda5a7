"""What a notebook holds while a server runs: its log, its metrics and the way to stop it."""

import http.client
import json
import re
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Self

from servinglab.diagnose.startup import readable
from servinglab.errors import ServerError
from servinglab.i18n import _
from servinglab.load.openai_target import is_loopback
from servinglab.sampling import Recording
from servinglab.servers import metrics
from servinglab.servers.processes import memory_bytes
from servinglab.servers.supervisor import Supervised


class Server:
    def __init__(
        self, url: str, process: Supervised | None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.url = url
        self._metrics_url = url
        self._process = process
        self._headers = headers or {}
        # Built once: it loads the certificate store, and `watch` fetches many times a second.
        proxies = urllib.request.ProxyHandler({} if is_loopback(url) else None)
        self._opener = urllib.request.build_opener(proxies)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        """End the server and its children. A server that was given by URL is left running."""
        if self._process:
            self._process.stop()

    def kill(self) -> None:
        """End it with no warning, as a power cut would. Requests in flight are lost."""
        self._own().kill()
        self.stop()

    def log(self, pattern: str = "") -> str:
        """The log's lines that match a regular expression, without their prefixes."""
        return "\n".join(line for line in readable(self._own().log()) if re.search(pattern, line))

    def memory_bytes(self) -> int:
        """The RAM that the server's processes hold. GPU memory is not included."""
        return memory_bytes(self._own().processes())

    def metrics(self) -> dict[str, float]:
        """/metrics as it is now, by the server's own names. Counts are summed over labels."""
        return metrics.totals(self._fetch("/metrics", root=self._metrics_url))

    def watch(self, interval: float = 0.2) -> Recording:
        """Record `metrics()` during a `with` block."""
        return Recording(self.metrics, interval)

    def _answers(self, path: str, *, root: str = "") -> bool:
        try:
            self._fetch(path, root=root)
        except ServerError:
            return False
        return True

    def _own(self) -> Supervised:
        if self._process is None:
            raise ServerError(_("Only a server that this notebook started can be inspected."))
        return self._process

    def _require_running(self) -> None:
        if self._process and not self._process.running:
            raise self._process.not_running()

    def _refusal(self, status: int, body: str) -> str:
        """What an HTTP error means, if this kind of server can say."""
        try:
            error = json.loads(body)["error"]
        except (ValueError, LookupError, TypeError):
            return ""
        return error if isinstance(error, str) else ""

    def _fetch(self, path: str, body: object = None, *, root: str = "", timeout: float = 15) -> str:
        self._require_running()
        url = (root or self.url) + path
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)
        try:
            with self._opener.open(request, timeout=timeout) as reply:
                return str(reply.read().decode(errors="replace"))
        except (OSError, http.client.HTTPException) as error:
            meaning = ""
            if isinstance(error, urllib.error.HTTPError):
                meaning = self._refusal(error.code, error.read().decode(errors="replace"))
            reason = getattr(error, "reason", error)
            unreachable = _("Cannot reach {host}: {reason}", host=url, reason=reason)
            raise ServerError(meaning or unreachable) from None
