"""The keys that keep other users of this machine from controlling a Triton."""

import hmac
import re
import secrets
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from servinglab.servers.triton import triton_private

LAUNCHER = Path(triton_private.__file__)
# With these a caller could run code as us, read our shared memory, or write files.
CONTROL = ("model-repository", "shared-memory", "trace", "logging")
FLAGS = {"http": "--http-restricted-api", "grpc": "--grpc-restricted-protocol"}
_KEY_NAME = "control-key"
_HEADERS = {"http": _KEY_NAME, "grpc": f"triton-grpc-protocol-{_KEY_NAME}"}
_SECRET = secrets.token_bytes(32)


@dataclass
class PrivateFlags:
    """Flags whose values `triton_private.py` takes from variables."""

    words: list[str] = field(default_factory=list)
    shown_as: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict, repr=False)

    def add(self, flag: str, value: str) -> None:
        variable = f"{triton_private.PREFIX}{len(self.env)}"
        self.words += [flag, variable]
        self.shown_as += [flag, re.sub(r"=.*", "=HIDDEN", value)]
        self.env[variable] = value


def headers(ports: Mapping[str, int]) -> dict[str, str]:
    return {header: _key(ports[service]) for service, header in _HEADERS.items()}


def restrictions(ports: Mapping[str, int], theirs: Mapping[str, Sequence[str]]) -> PrivateFlags:
    """The command's own restrictions, and ours for the rest: Triton takes one key for each API."""
    flags = PrivateFlags()
    for service, flag in FLAGS.items():
        taken = {api for value in theirs[service] for api in value.partition(":")[0].split(",")}
        for value in theirs[service]:
            flags.add(flag, value)
        if apis := [api for api in CONTROL if api not in taken]:
            flags.add(flag, f"{','.join(apis)}:{_KEY_NAME}={_key(ports[service])}")
    return flags


def privately(command: Sequence[str]) -> list[str]:
    """The command, run through the launcher that hides its keys and its shared memory."""
    return [sys.executable, "-I", "-S", str(LAUNCHER), *command]


def _key(port: int) -> str:
    """A key belongs to a port, so it outlasts a restart, and is of no use to another server."""
    return hmac.new(_SECRET, str(port).encode(), "sha256").hexdigest()[:32]
