"""A real `redis-server`, under the supervisor."""

import secrets
import tempfile
from typing import Self

from servinglab.display import card, show
from servinglab.i18n import _
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.supervisor import Supervised, stop_named

_PASSWORD = secrets.token_hex(16)  # One for each kernel, so a client outlasts a restart.


class RedisServer:
    """A running Redis, as `start_redis` returns it. `with` stops it at the end of the block."""

    def __init__(self, address: str, process: Supervised) -> None:
        self.address = address
        self.url = f"redis://default:{_PASSWORD}@{address}"
        self._process = process

    def __repr__(self) -> str:
        return f"<RedisServer at redis://{self.address}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._process.stop()


def start_redis(*, name: str = "Redis", quiet: bool = False) -> RedisServer:
    """Start Redis as a cache: 64 MB, the least recently used keys dropped, nothing on disk.

    It wants a random password, which `url` holds.
    """
    stop_named(name)
    port = Port(server=name)
    flags = ["--bind", LOOPBACK, "--port", str(port.number), "--save", ""]
    flags += ["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"]
    # Redis would load a dump.rdb from the notebook's folder, and it refuses an unknown locale.
    flags += ["--dbfilename", "unused.rdb", "--locale-collate", "C"]
    # In a file that only we can read, because every user can read a command line.
    with tempfile.NamedTemporaryFile("w", prefix="servinglab-redis-", suffix=".conf") as config:
        print("requirepass", _PASSWORD, file=config, flush=True)
        command, shown = (["redis-server", file, *flags] for file in (config.name, "PASSWORD.conf"))
        process = Supervised(name, command, ports=[port], shown_as=shown)
        process.wait_until(lambda: "Ready to accept connections" in process.log(), timeout=60)
    server = RedisServer(f"{LOOPBACK}:{port.number}", process)
    if not quiet:
        url = f"redis://{server.address}"
        show(lambda: card(_("Ready at {url}", url=url), tone="good", code=process.command))
    return server
