"""Turns a saved or piped log into pieces of UTF-8, so that its size does not matter."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial

from servinglab.errors import BadInputError
from servinglab.i18n import _

PIECE = 1 << 19
HEAD = 4096  # How much of a file's beginning says what kind of file it is.
_GZIP = b"\x1f\x8b"
# Terminals do write the bell, backspace and escape, and a rotated log may be padded with NUL.
_NOT_IN_TEXT = bytes([*range(1, 7), *range(14, 26), *range(28, 32)])


def pieces_of_text(text: str) -> Iterator[bytes]:
    return (text[at : at + PIECE].encode(errors="replace") for at in range(0, len(text), PIECE))


def pieces_of_file(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Unpack the file if it is gzip. It is UTF-8, unless its byte order mark says UTF-16."""
    raw = io.BufferedReader(stream, PIECE)
    try:
        file = gzip.open(raw) if raw.peek().startswith(_GZIP) else raw  # noqa: SIM115
        head, pieces = file.peek(HEAD)[:HEAD], iter(partial(file.read1, PIECE), b"")
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            pieces = map(str.encode, codecs.iterdecode(pieces, "utf-16", errors="replace"))
        elif _is_binary(head):
            raise BadInputError(_("This is binary data, not a log. Save the log as UTF-8 text."))
        yield from pieces
    except EOFError:
        pass  # A gzip file that was cut short is read as far as it goes, as any other log is.
    except (zlib.error, gzip.BadGzipFile) as error:
        raise BadInputError(_("The gzip file is damaged: {reason}", reason=error)) from None


def _is_binary(head: bytes) -> bool:
    content = head.replace(b"\0", b"")
    odd = len(content) - len(content.translate(None, _NOT_IN_TEXT))
    return odd > max(1, len(content) / 25)
