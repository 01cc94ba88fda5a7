"""A live web page inside a notebook."""

import html
import os
from urllib.parse import urlsplit

import ipywidgets
import psutil

from servinglab.display import card
from servinglab.i18n import _, language
from servinglab.servers.handle import Server
from servinglab.widgets.explorer import show_widget


def open_page(server: Server, *, login: tuple[str, str] | None = None, height: int = 780) -> None:
    """Show the page of a local `server` in a frame of `height` pixels, through JupyterLab's port.

    `login` is a name and a password to show above it. A saved notebook holds neither.
    """
    base = _jupyter_base_url()
    root = f"{base}proxy/{urlsplit(server.url).port}" if base else server.url
    address = html.escape(f"{root}/?lang={language()}")
    parts = [
        f'<a href="{address}" target="_blank"><u>{html.escape(_("Open in a new tab"))}</u></a>'
    ]
    if login:
        text = _("Log in as `{name}`, with the password `{secret}`", name=login[0], secret=login[1])
        parts.insert(0, card(text).data["text/html"])
    frame = f'style="width:100%;height:{int(height)}px;border:1px solid #8886"'
    parts.append(f'<iframe src="{address}" title="{html.escape(server.url)}" {frame}></iframe>')
    live = ipywidgets.HTML("".join(parts))

    process = server.process
    earlier = process.before_stop

    def close() -> None:
        """A frame whose server has gone keeps polling it, and takes the keyboard's focus."""
        stopped = _("The server is not running. Run its start cell again.")
        live.value = card(stopped, tone="idle").data["text/html"]
        if earlier:
            earlier()

    process.before_stop = close
    show_widget(
        live, lambda: card(_("The live page appears here when you run this cell in JupyterLab."))
    )


def _jupyter_base_url() -> str:
    """Of the server that started this kernel, or nothing if none did."""
    from jupyter_server.serverapp import list_running_servers

    ancestors = {process.pid for process in psutil.Process().parents()}
    urls = [each["base_url"] for each in list_running_servers() if each["pid"] in ancestors]
    return str(urls[0]) if urls else os.environ.get("JUPYTERHUB_SERVICE_PREFIX", "")
