"""The three-tier service with a user logged in, for chapters that are not about starting it."""

import secrets
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import httpx

from servinglab.load.json_target import JsonEndpoint
from servinglab.servers.launch import Command, Env, checked_env, launch
from servinglab.servers.supervisor import Supervised
from servinglab.servers.web import WebServer, uvicorn_command

__all__ = ["start_app"]

COMMAND = "uvicorn --factory servinglab.apps.three_tier.api:create_app --no-access-log"
USER = "learner"


class App(WebServer):
    """The service, as `start_app` returns it. `client` is an `httpx.Client` that is logged in."""

    def __init__(self, process: Supervised, password: str) -> None:
        super().__init__(process)
        self.user, self.password, self.token = USER, password, ""
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    def endpoint(self, route: str) -> JsonEndpoint:
        """Return a target for `run_load` that posts to `route` as the logged-in user."""
        return JsonEndpoint(self.url + route, api_key=self.token)

    def finish_start(self) -> None:
        login = self.client.post("/login", json={"name": self.user, "password": self.password})
        self.token = login.raise_for_status().json()["token"]
        self.client.headers["Authorization"] = f"Bearer {self.token}"


def start_app(env: Env, *, name: str = "API", quiet: bool = False) -> App:
    """Start the three-tier service with the `APP_` variables in `env`, and log in as a new user.

    Its database ends with it. A server of the same `name` is replaced, and `quiet` shows nothing.
    Returns a handle with `url`, `client`, `user`, a random `password` and `token`.
    """
    from servinglab.apps.three_tier.api import Accounts, Database

    def command(port: int) -> Command:
        return replace(uvicorn_command(COMMAND.split())(port), cleanup=["rm", "-rf", str(folder)])

    folder = Path(tempfile.mkdtemp(prefix="servinglab-app-"))
    try:
        password = secrets.token_urlsafe(12)
        database = Database(folder / "app.sqlite")
        Accounts(database).set_password(USER, password)
        database.close()
        env = {**checked_env(env), "APP_DATABASE": folder / "app.sqlite"}
        return launch(name, command, lambda process: App(process, password), env=env, quiet=quiet)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
