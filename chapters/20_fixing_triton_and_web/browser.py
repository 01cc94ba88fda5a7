"""Opening a loopback page in headless Chromium, and reading its console."""

import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from servinglab.errors import ServerError
from servinglab.servers.supervisor import Supervised

PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "microsoft-edge")
WINDOW = (768, 150)
_CONSOLE = re.compile(r':CONSOLE[^\]]*\] "(.*)", source: ')


@dataclass(frozen=True)
class Visit:
    console: list[str]
    screenshot: bytes


def visit(url: str) -> Visit | None:
    """Open a page that logs to its console. Returns `None` if no browser can run here."""
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not program:
        return None
    with tempfile.TemporaryDirectory(prefix="servinglab-browser-") as scratch:
        picture = Path(scratch, "page.png")
        flags = [
            *("--headless", "--disable-gpu", "--no-first-run", "--no-proxy-server"),
            *("--disable-background-networking", "--disable-component-update"),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),  # It refuses root otherwise.
            *("--enable-logging=stderr", "--virtual-time-budget=10000", "--hide-scrollbars"),
            f"--user-data-dir={scratch}",
            f"--screenshot={picture}",
            f"--window-size={WINDOW[0]},{WINDOW[1]}",
        ]
        process = Supervised("browser", [program, *flags, url])
        try:
            process.wait_for_success(timeout=120)
        except ServerError:
            return None
        console = _CONSOLE.findall(process.log())
        return (
            Visit(console, picture.read_bytes() if picture.exists() else b"") if console else None
        )
