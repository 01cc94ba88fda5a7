"""Why a server did not start: the line that proves it, and what to do."""

import re
import signal

from servinglab.i18n import _

_DECORATION = re.compile(
    r"^[IWE]\d{4} [\d:.]+ \d+ [\w.]+:\d+\] "
    r"|^(\(\w+ pid=\d+\) )?((INFO|WARNING|ERROR|DEBUG) [\d-]+ [\d:]+ \[[^\]]+\] ?)?"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_EXCEPTION = re.compile(r"^[\w.]*(Error|Exception): |^\S+( \S+)?: error: |^Value error, ")
# These report that something else failed, further up.
_WRAPPER = re.compile(
    r"Engine core initialization failed|WorkerProc initialization failed|EngineDeadError"
    r"|\d+ validation errors? for"
)
LONGEST_EVIDENCE = 600


def readable(log: str) -> list[str]:
    """The log's lines without colours, process names and timestamps."""
    lines = (_DECORATION.sub("", line) for line in _COLOUR.sub("", log).splitlines())
    return [line.strip() for line in lines if line.strip()]


def explain(log: str, status: int | None = None) -> str:
    lines = readable(log)
    # Indented lines of a traceback quote source code, which holds the wording of other errors.
    errors = [line for line in lines if _EXCEPTION.search(line) and not _WRAPPER.search(line)]
    for line in reversed(errors):
        if advice := _advice(line):
            return f"{advice}\n> {line[:LONGEST_EVIDENCE]}"
    if status == 128 + signal.SIGKILL:
        return _("It was killed from outside. Often the system ran out of memory.")
    return "\n".join(f"> {line[:LONGEST_EVIDENCE]}" for line in errors[-1:] or lines[-5:])


def _advice(line: str) -> str | None:
    if found := re.search(r"estimated maximum model length is (\d+)", line):
        return _(
            "The KV cache cannot hold one request of full length. Set `--max-model-len` to "
            "{length} or less, or make the cache larger.",
            length=found[1],
        )
    # The CPU backend reports a budget that is too small as a request for a negative size.
    if re.search(r"No available memory for the cache|To serve at least one|for kv \(-", line):
        return _("There is no room for the KV cache. Give it more memory, or use a smaller model.")
    if re.search(r"is less than (desired|requested)", line):
        return _(
            "vLLM asked for more memory than is free. Stop other servers, or lower "
            "`--kv-cache-memory-bytes` or `--gpu-memory-utilization`."
        )
    if re.search(r"error: (unrecognized arguments|argument |ambiguous option)", line):
        return _("A flag or its value is not accepted. Check the spelling.")
    if "Address already in use" in line:
        return _("Another program holds the port.")
    if re.search(
        r"not a valid model identifier|Invalid repository ID|RepositoryNotFound|GatedRepo"
        r"|LocalEntryNotFound|gated repo|Repo id must|[Cc]an't load the configuration"
        r"|couldn't connect to",
        line,
    ):
        return _(
            "The model was not found. Check its name, the network, and HF_TOKEN if the model "
            "is gated."
        )
    return None
