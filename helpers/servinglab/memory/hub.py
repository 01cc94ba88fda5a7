"""One model's `config.json`, from Hugging Face's cache or its hub. Never the weights."""

import http.client
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from servinglab.errors import BadInputError, ServinglabError
from servinglab.i18n import _
from servinglab.machine.models import cached_folder, hub_url
from servinglab.memory.quantities import shown

TIMEOUT_SECONDS = 20


def cached_config(model: str) -> Path | None:
    try:
        file = cached_folder(model) / "config.json"
        return file if file.is_file() else None
    except (OSError, ValueError):
        return None


def fetch_config(model: str, most_bytes: int) -> bytes:
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise ServinglabError(
            _("{model} is not in the cache, and HF_HUB_OFFLINE is set.", model=model)
        )
    hub, token = hub_url(), os.environ.get("HF_TOKEN", "").strip()
    try:
        request = urllib.request.Request(f"{hub}/{model}/resolve/main/config.json")
        # http.client's complaint about a malformed header would print the token.
        if token and token.isascii() and token.isprintable():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        opener = urllib.request.build_opener(_TokenOnlyToSameHost)
        with opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
            return bytes(reply.read(most_bytes))
    except urllib.error.HTTPError as error:
        error.close()
        if error.code in (401, 403):  # The hub also answers so for a name that does not exist.
            message = _(
                "{model} is gated, private or misspelt. Accept its licence and set HF_TOKEN, or "
                "give a config file.",
                model=model,
            )
            raise BadInputError(message) from None
        if error.code == 404:
            message = _("The hub has no config.json for {model}. Check the name.", model=model)
            raise BadInputError(message) from None
        reason = f"HTTP {error.code}"
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = shown(str(getattr(error, "reason", error)))
    raise ServinglabError(_("Cannot reach {host}: {reason}", host=hub, reason=reason))


class _TokenOnlyToSameHost(urllib.request.HTTPRedirectHandler):
    """The hub redirects within itself, where the token is needed, and to other hosts."""

    def redirect_request(self, req: urllib.request.Request, *args: Any, **kwargs: Any) -> Any:
        onward = super().redirect_request(req, *args, **kwargs)
        token = req.get_header("Authorization")
        if onward and token and urlsplit(onward.full_url)[:2] == urlsplit(req.full_url)[:2]:
            onward.add_unredirected_header("Authorization", token)
        return onward
