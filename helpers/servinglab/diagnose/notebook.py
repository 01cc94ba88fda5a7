"""Takes the outputs from a saved notebook, whose source and prose are no evidence."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from servinglab.diagnose.decoding import HEAD, pieces_of_text
from servinglab.errors import BadInputError
from servinglab.i18n import _

LARGEST_MB = 200  # Unlike a log, a notebook is held in memory.
_START = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*\{\s*"(?:cells"\s*:\s*\[|nbformat(?:_minor)?"\s*:'
    rb'|metadata"\s*:.*"(?:kernelspec|language_info|nbformat|cells)"\s*:)',
    re.DOTALL,
)


def outputs_if_notebook(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Return a notebook's printed text and tracebacks, and any other text as it is."""
    first = next(pieces, b"")
    if not _START.match(first[:HEAD]):
        return chain([first], pieces)
    content = bytearray(first)
    for piece in pieces:
        content += piece
        if len(content) > LARGEST_MB * 10**6:
            raise _unreadable(f"> {LARGEST_MB} MB")
    try:
        cells = json.loads(content.decode("utf-8-sig", "replace"), strict=False)["cells"]
        outputs = (output for cell in cells for output in cell.get("outputs") or [])
        return pieces_of_text("\n".join(filter(None, chain.from_iterable(map(_texts, outputs)))))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _unreadable(f"{type(error).__name__}: {error}") from None


def _texts(output: Any) -> Iterator[str]:
    yield "".join(output.get("text", ""))
    yield "".join(output.get("data", {}).get("text/plain", ""))
    yield ": ".join(filter(None, [output.get("ename"), output.get("evalue")]))
    yield from output.get("traceback", [])


def _unreadable(reason: str) -> BadInputError:
    message = _(
        "This notebook is damaged or too large ({reason}). Copy the output with the error into a "
        "text file, and give that.",
        reason=reason,
    )
    return BadInputError(message)
