"""A real `redis-server`, under the supervisor."""

import secrets
import tempfile

from servinglab.i18n import _
from servinglab.servers.handle import Handle
from servinglab.servers.launch import Command, Env, launch
from servinglab.servers.ports import LOOPBACK
from servinglab.servers.supervisor import Supervised

__all__ = ["start_redis"]

_PASSWORD = secrets.token_hex(16)  # One for each kernel, so a client outlasts a restart.


class RedisServer(Handle):
    """A running Redis. `address` is its `HOST:PORT`, and `url` also holds its password."""

    def __init__(self, process: Supervised) -> None:
        super().__init__(process)
        self.address = process.address
        self.url = f"redis://default:{_PASSWORD}@{self.address}"

    def __repr__(self) -> str:
        return f"<RedisServer at redis://{self.address}>"

    def has_started(self) -> bool:
        return "Ready to accept connections" in self.process.log()

    def ready_text(self) -> str:
        return _("Ready at {url}", url=f"redis://{self.address}")


def start_redis(*, env: Env = None, name: str = "Redis", quiet: bool = False) -> RedisServer:
    """Start Redis as a cache: 64 MB, the least recently used keys dropped, nothing on disk.

    `env` adds variables. A server of the same `name` is replaced, and `quiet` shows nothing.
    Returns a handle whose `url` holds Redis's random password, for `redis.Redis.from_url`.
    """

    def command(port: int) -> Command:
        flags = ["--bind", LOOPBACK, "--port", str(port), "--save", ""]
        flags += ["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"]
        # Redis would load a dump.rdb from the notebook's folder, and it refuses an unknown locale.
        flags += ["--dbfilename", "unused.rdb", "--locale-collate", "C"]
        words, shown = (["redis-server", file, *flags] for file in (config.name, "PASSWORD.conf"))
        return Command(words, shown_as=shown)

    # In a file that only we can read, because every user can read a command line.
    with tempfile.NamedTemporaryFile("w", prefix="servinglab-redis-", suffix=".conf") as config:
        print("requirepass", _PASSWORD, file=config, flush=True)
        return launch(name, command, RedisServer, env=env, quiet=quiet, timeout=60)
