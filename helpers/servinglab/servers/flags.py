"""Reading a learner's command line."""

from collections.abc import Sequence

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.servers.ports import LOOPBACK, port_number


class Flags:
    """The last of a repeated flag wins, and `--a=b` is `--a b`."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)

    def has(self, *flags: str) -> bool:
        return any(self._flag(word) in flags for word in self.words)

    def value(self, flag: str) -> str | None:
        found = None
        for word, following in zip(self.words, [*self.words[1:], ""], strict=True):
            if self._flag(word) == flag:
                found = word.partition("=")[2] if "=" in word else following
        return found

    def require_start(self, *start: str, then: str) -> None:
        """Refuse a command that lacks these first words, or the argument called `then`."""
        if self.words[: len(start)] != list(start) or len(self.words) == len(start):
            usage = " ".join([*start, then])
            raise BadInputError(_("The command must begin with `{start}`.", start=usage))

    def wanted_port(self, flag: str = "--port") -> int | None:
        port = self.value(flag)
        return None if port is None else port_number(port)

    def require_loopback(self, *flags: str) -> None:
        for flag in flags:
            if self.value(flag) not in (None, LOOPBACK):
                raise BadInputError(
                    _("Servers here listen on 127.0.0.1 only. Leave out `{flag}`.", flag=flag)
                )

    def _flag(self, word: str) -> str:
        return word.partition("=")[0]
