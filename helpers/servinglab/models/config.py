"""Reading `config.pbtxt` with Triton's own schema, and naming the line of a mistake."""

import codecs
import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from servinglab.errors import BadInputError
from servinglab.i18n import _

LARGEST_CONFIG = 2**20
FILE_NAME = "config.pbtxt"

_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*""")
_UNKNOWN_FIELD = re.compile(r'Message type "([\w.]+)" has no field named "(\w+)"')
_UNKNOWN_VALUE = re.compile(r'Enum type "([\w.]+)" has no value named (\w+)')


def check_config(config: str | os.PathLike[str]) -> Any:
    """Parse `config`, which is text, a `.pbtxt` file or the `Path` of a model's folder.

    Returns Triton's `ModelConfig`. A mistake raises `BadInputError` with its line, and so does a
    setting that Triton would accept and then ignore.
    """
    if isinstance(config, str) and not re.fullmatch(r"[^\n#]*\.pbtxt", config):
        return parse(config)
    path = Path(config)
    path = path / FILE_NAME if path.is_dir() and path.name != FILE_NAME else path
    return parse(_read(path), str(path), path.absolute().parent.name)


def parse(text: str, origin: str = FILE_NAME, model: str = "") -> Any:
    """Parse a config's text. `model` is the name of its folder, if that is known."""
    if len(text) > LARGEST_CONFIG:
        raise BadInputError(_("{file} is larger than 1 MiB.", file=origin))
    # The same offsets as the text, with only the syntax left.
    bare = _STRING_OR_COMMENT.sub(lambda found: " " * len(found[0]), text)

    def mistake(line: int, problem: str) -> BadInputError:
        where = _("{file}, line {line}: {problem}", file=origin, line=line, problem=problem)
        quoted = text.split("\n")[line - 1].strip()[:200]
        return BadInputError(f"{where}\n> {quoted}" if quoted else where)

    def line_at(offset: int) -> int:
        return text.count("\n", 0, offset) + 1

    # Python's parser takes a no-break space for a space. Triton's does not.
    if odd := re.search(r"[^\t-\r -~]", bare):
        raise mistake(line_at(odd.start()), _odd_character(odd[0]))
    if hiding := re.search(r"#[^\r\n]*\r+[^\r\n]", text):
        problem = _("A lone CR does not end a comment. Save the file with LF or CRLF line ends.")
        raise mistake(line_at(hiding.start()), problem)
    config = model_config_pb2.ModelConfig()
    try:
        text_format.Parse(text, config)
    except text_format.ParseError as error:
        last = line_at(len(text.rstrip()))
        raise mistake(min(error.GetLine() or last, last), _syntax(str(error))) from None
    for pattern, problem in _unworkable_settings(config, model):
        places = (m.start() for m in re.finditer(pattern, text) if bare[m.start()] != " ")
        raise mistake(line_at(next(places, 0)), problem)
    return config


def refuse_folder_as_config(path: Path) -> None:
    if path.is_dir():
        raise BadInputError(
            _("{file} is a folder. It must be a file, beside the version folders.", file=path)
        )


def _read(path: Path) -> str:
    refuse_folder_as_config(path)
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_CONFIG + 1)
    except OSError as error:
        raise BadInputError(
            _("Cannot read {file}: {reason}", file=path, reason=error.strerror)
        ) from None
    if len(data) > LARGEST_CONFIG:
        raise BadInputError(_("{file} is larger than 1 MiB.", file=path))
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data:
        raise BadInputError(_("{file} is UTF-16, or not text. Save it as UTF-8.", file=path))
    return data.decode(errors="replace")  # Triton lets a comment hold any bytes.


def _odd_character(character: str) -> str:
    if character == "\ufeff":
        return _("Triton cannot read a byte-order mark (BOM). Save the file as UTF-8 without one.")
    return _(
        "Triton cannot read the character U+{code:04X} here. Use plain spaces and straight quotes.",
        code=ord(character),
    )


def _syntax(error: str) -> str:
    schema = model_config_pb2.DESCRIPTOR.pool
    if found := _UNKNOWN_FIELD.search(error):
        problem = _("`{kind}` has no field `{name}`.", kind=_short(found[1]), name=found[2])
        known = list(schema.FindMessageTypeByName(found[1]).fields_by_name)
    elif found := _UNKNOWN_VALUE.search(error):
        problem = _("`{kind}` has no value `{name}`.", kind=_short(found[1]), name=found[2])
        known = list(schema.FindEnumTypeByName(found[1]).values_by_name)
    else:
        return re.sub(r"^\d+:\d+ : ('.*?': )?", "", error)[:300]
    for close in difflib.get_close_matches(found[2], known, n=1, cutoff=0.55):
        problem += " " + _("Did you mean `{name}`?", name=close)
    return problem


def _short(type_name: str) -> str:
    return type_name.removeprefix("inference.")


def _unworkable_settings(config: Any, model: str) -> Iterator[tuple[str, str]]:
    """Yield each setting that parses but cannot work: a pattern for its line, and the problem."""
    if model and config.name not in ("", model):
        problem = _("`name` must equal the folder's name, `{name}`, or be left out.", name=model)
        yield _setting("name", config.name), problem
    for side in ("input", "output"):
        for port in getattr(config, side):
            place = _setting("name", port.name) if port.name else rf"\b{side}\b"
            for field in ("name", "data_type", "dims"):
                if not getattr(port, field):
                    yield place, _("This tensor needs `{field}`.", field=field)
            if any(size == 0 or size < -1 for size in port.dims):
                yield place, _("Each of this tensor's `dims` must be positive, or -1 for any size.")
    if "max_batch_size" in config.parameters:
        problem = _("Under `parameters` this has no effect. `max_batch_size` is a top-level field.")
        yield _setting("key", "max_batch_size"), problem
    # Where the tensors are left out, auto-completion may still supply a size.
    most = config.max_batch_size
    if config.HasField("dynamic_batching") and config.input and config.output and most <= 0:
        yield "dynamic_batching", _("`dynamic_batching` needs a `max_batch_size` above 0.")
    if 0 < most < max(config.dynamic_batching.preferred_batch_size, default=0):
        yield "preferred_batch_size", _("A preferred size cannot exceed `max_batch_size`.")


def _setting(field: str, value: str) -> str:
    return rf"""\b{field}\s*:\s*["']{re.escape(value)}["']"""
