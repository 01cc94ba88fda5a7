"""A real `redis-server`, under the supervisor."""

from typing import Self

from servinglab.display import card, show
from servinglab.i18n import _
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.supervisor import Supervised, stop_named


class RedisServer:
    """A running Redis, as `start_redis` returns it. `with` stops it at the end of the block."""

    def __init__(self, url: str, process: Supervised) -> None:
        self.url = url
        self._process = process

    def __repr__(self) -> str:
        return f"<RedisServer at {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._process.stop()


def start_redis(*, name: str = "Redis", quiet: bool = False) -> RedisServer:
    """Start Redis as a cache: 64 MB, the least recently used keys dropped, nothing on disk."""
    stop_named(name)
    port = Port(server=name)
    command = ["redis-server", "--bind", LOOPBACK, "--port", str(port.number), "--save", ""]
    command += ["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"]
    # Redis would load a dump.rdb from the notebook's folder, and it refuses an unknown locale.
    command += ["--dbfilename", "unused.rdb", "--locale-collate", "C"]
    process = Supervised(name, command, ports=[port])
    process.wait_until(lambda: "Ready to accept connections" in process.log(), timeout=60)
    server = RedisServer(f"redis://{LOOPBACK}:{port.number}", process)
    if not quiet:
        show(lambda: card(_("Ready at {url}", url=server.url), tone="good", code=process.command))
    return server
