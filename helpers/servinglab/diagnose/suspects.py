"""The lines most likely to matter, for a log that no rule explains."""

import re
from collections.abc import Iterable, Iterator

from servinglab.diagnose.cleaning import without_prefixes
from servinglab.diagnose.quoting import SOURCE_LINE
from servinglab.diagnose.safety import LEAD_IN, shown

MOST = 5
_WORDS = (b"rror", b"xception", b"ERROR", b"ailed", b"atal", b"FATAL", b"illed", b"dumped", b'" 50')
_LOOKS = 12  # This many lines with each word are read from each end of a piece.
_REACH = 1500

EXCEPTION = re.compile(
    r"^[\w.]*(Error|Exception)(\(\w+\))?(: |$)|^\S+( \S+)?: error: |^Value error, "
)
# These report that something else failed, further up.
WRAPPER = re.compile(
    r"Engine (core initialization failed|process failed to start)|WorkerProc initialization failed"
    r"|EngineDeadError|\d+ validation errors? for|failed to load all models"
    r"|: Traceback .most recent"
    r"|RayTaskError|ActorDiedError|RayActorError|Deploying application \S+ failed"
)
_ERROR_LINE = re.compile(
    r"\b(ERROR|FATAL|CRITICAL|Killed|OOMKilled)\b|\b[EF]\d{4} \d\d:"
    r"|\b([Ee]rror|[Ff]atal)\b[\"']?[:\]]"
    r"|\b[Ff]ailed (to|with)\b|core dumped|Fatal Python|\w(Error|Exception): "
)
_SERVER_ERROR = re.compile(r'HTTP/[\d.]+" 50\d\b')
_LOW_LEVEL = re.compile(
    r"\b(INFO|DEBUG|WARN|WARNING|[IW]\d{4} \d\d)\b|Warning: |\[(W|I|warn)\b| [IW] \w"
)
_HARMLESS = re.compile(
    r"Failed to initialize NVML|CudaDriverHelper has not been|Unable to register cu\w+ factory"
    r"|Cannot use FA version|metrics exporter agent|[\"']error[\"']: ?(null|None|false|0|\"\")"
    r"|^(File \"|Traceback|During handling|The above exception)"
)


class Suspects:
    """Keeps the first and last few exceptions, error lines and wrapper errors of a log."""

    def __init__(self) -> None:
        self.saw_text = False
        self._kinds: tuple[dict[str, tuple[str, bytes]], ...] = ({}, {}, {})

    def watch(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self.saw_text = self.saw_text or bool(piece.strip())
            for start, end in sorted(_lines_with_error_words(piece)):
                self._judge(piece[start:end], piece[max(0, start - LEAD_IN) : start])
            yield piece

    def lines(self) -> list[str]:
        exceptions, alarms, wrappers = (list(kind.values()) for kind in self._kinds)
        return [
            shown(line, before=without_prefixes(before).decode(errors="replace"))
            for line, before in (exceptions or alarms + wrappers)[:MOST]
        ]

    def _judge(self, raw: bytes, before: bytes) -> None:
        bare = without_prefixes(b"\n" + raw)[1:]
        whole, line = raw.decode(errors="replace"), bare.decode(errors="replace").strip(" \t|")
        if SOURCE_LINE.match(bare) or _HARMLESS.search(line):
            return
        if not _SERVER_ERROR.search(line):
            if _LOW_LEVEL.search(whole[:200]) and not EXCEPTION.search(whole):
                return
            # Every line of a traceback may carry the level, so that alone proves little.
            if not EXCEPTION.search(line) and (bare[:2] == b"  " or not _ERROR_LINE.search(whole)):
                return
        kind = self._kinds[2 if WRAPPER.search(line) else 0 if EXCEPTION.search(line) else 1]
        if line:
            kind.setdefault(re.sub(r"\d+", "", line), (line, before))
        if len(kind) > MOST:
            del kind[list(kind)[2]]


def _lines_with_error_words(piece: bytes) -> set[tuple[int, int]]:
    lines = set()
    for word in _WORDS:
        low, high = 0, len(piece)
        for look in range(2 * _LOOKS):
            at = (piece.rfind if look % 2 else piece.find)(word, low, high)
            if at < 0:
                break
            start = piece.rfind(b"\n", max(0, at - _REACH), at) + 1 or max(0, at - _REACH)
            end = at + len(piece[at : at + _REACH].partition(b"\n")[0])
            lines.add((start, end))
            low, high = (low, start) if look % 2 else (end, high)
    return lines
