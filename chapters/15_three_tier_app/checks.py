"""Checks for lab 15."""

import asyncio
import io
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from servinglab.apps.three_tier.api import pictures
from servinglab.checks.outcome import Wrong, call, exercise, is_rounded, items, number
from servinglab.checks.serve_lab import Raised, returned_or_raised, run
from servinglab.checks.triton_lab import (
    deadline_of,
    deploy_sleepy,
    describe_batches,
    folder_of,
    seconds,
    start_empty,
)
from servinglab.i18n import _
from servinglab.load.triton_target import infer_inputs
from servinglab.pretrained import pretrained_repository
from servinglab.servers.ports import Port
from servinglab.servers.triton import TritonServer

ORIENTATION = 0x0112  # EXIF's tag


def start() -> TritonServer:
    """The lab's server, with `resnet`, and a model that is as slow as it is asked to be."""
    server = start_empty()
    pretrained_repository(folder_of(server, "resnet").parent, "resnet")
    server.load("resnet")
    batcher = "dynamic_batching { max_queue_delay_microseconds: 100000 }"
    deploy_sleepy(server, "sleepy", f"max_batch_size: 8 {batcher}")
    return server


@exercise
def tensor(function: Callable[[Image.Image], Any], server: TritonServer) -> str:
    # No pixel is black or white, so scaling by the picture's own range shows.
    square = pictures.read_picture(_saved(_photo().point(lambda level: 20 + 0.8 * level)))
    answer, right = call(function, square.copy()), pictures.to_tensor(square)
    if not isinstance(answer, np.ndarray) or answer.shape != right.shape:
        found = list(getattr(answer, "shape", []))
        raise Wrong(_("Return an array of shape [1, 3, 224, 224], not {found}.", found=found))
    if answer.dtype != right.dtype:
        raise Wrong(_("Triton wants float32, and this is {kind}. Cast it last.", kind=answer.dtype))
    seen = _("The model sees: {label}.", label=_label(server, answer))
    if np.allclose(np.sort(answer, None), np.sort(right, None), atol=1e-3):
        if np.allclose(answer, right, atol=1e-3):
            return seen
        raise Wrong(f"{seen} {_('The pixels are scrambled. Move axes with `transpose`.')}")
    raise Wrong(f"{seen} {_('The values are off. Divide by 255 before you subtract the mean.')}")


@exercise
def top_three(function: Callable[[Any, list[str]], Any], server: TritonServer) -> str:
    square = pictures.read_picture(_saved(_photo("cat")))
    real, labels = _scores(server, pictures.to_tensor(square)), _labels(server)
    for scores in (real[::-1] / 2, real):  # The first is a row on which the model is less sure.
        answer = call(function, scores.copy(), list(labels))
        best = scores.argsort()[::-1][:3]
        if not isinstance(answer, Mapping) or list(answer) != [labels[index] for index in best]:
            raise Wrong(_("Return a dict of three labels, the highest score first."))
        right = np.exp(scores[best]) / np.exp(scores).sum()
        for given, value in zip(map(number, answer.values()), right, strict=True):
            rounded = any(is_rounded(given, value, places) for places in range(2, 9))
            if not (rounded or np.isclose(given, value, rtol=1e-3)):
                raise Wrong(_("The labels are right. Take the softmax over all 1,000 scores."))
    return _("The model sees: {label}.", label=f"{labels[best[0]]} ({right[0]:.0%})")


@exercise
def as_seen(function: Callable[[bytes], Any], server: TritonServer) -> str:
    for file, right, hint in _awkward_pictures():
        answer = call(function, file)
        alike = isinstance(answer, Image.Image) and answer.mode == "RGB"
        if not alike or answer.size != right.size or abs(np.asarray(answer, int) - right).max() > 2:
            raise Wrong(hint)
    seen = pictures.to_tensor(pictures.read_picture(_saved(answer)))
    return _("The model sees: {label}.", label=_label(server, seen))


@exercise
def handler(function: Callable[..., Any], server: TritonServer) -> str:
    import tritonclient.grpc.aio as library

    def outcomes(address: str, *asked: float) -> Any:
        async def one(client: Any, delay: float) -> Any:
            inputs = infer_inputs(library, seconds(delay))
            return await returned_or_raised(function, client, "sleepy", inputs)

        async def together() -> Any:
            async with library.InferenceServerClient(address) as client:
                return await asyncio.gather(*(one(client, delay) for delay in asked))

        return call(lambda: run(together()))

    with server.count_batches("sleepy") as formed:
        replies = outcomes(server.grpc_address, *[0.001] * 8)
    if max(formed, default=0) == 1:
        raise Wrong(_("Each call ran alone. Something in your function makes them take turns."))
    if not all(isinstance(reply, library.InferResult) for reply in replies):
        raise Wrong(_("For a quick call, return what `await client.infer(...)` gives."))
    limit = deadline_of(function)
    # With a few tries, so that a busy machine does not fail a right answer.
    if all(outcomes(server.grpc_address, 0.5 * limit) == [Raised(504)] for _try in range(3)):
        raise Wrong(_("A call was given up before `DEADLINE_SECONDS` had passed."))
    try:
        with Port() as vacant:
            [down] = outcomes(vacant.address, 0)
        [late] = outcomes(server.grpc_address, 1.8 * limit)
    finally:
        server.infer("sleepy", seconds(0))  # Waits until the abandoned call has ended.
    if down != Raised(503):
        raise Wrong(_("With Triton down, raise a 503. A returned error would be sent as a 200."))
    if late != Raised(504):
        raise Wrong(_("A slow call must end in a 504. Set a deadline, and read `error.status()`."))
    return describe_batches(formed)


@exercise
def history(function: Callable[..., Any]) -> str:
    entries = [
        ("one", "Good.", "positive"),
        ("two", "좋아요", "positive"),
        ("one", "It's late", "negative"),
        ("x' OR '1'='1", "'); --", "negative"),
        ("One", ' A "fine" day ', "positive"),
        ("one", "Awful.", "negative"),
        ("o%", "Mine", "it's unsure"),
        ("one", "Good.", "positive"),
        *(("one", f"Visit {number}", "positive") for number in range(60)),
    ]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE history (name TEXT, input TEXT, answer TEXT)")
        for count, (name, text, verdict) in enumerate(entries, 1):
            quoted = _("A quote in the text changed your SQL. Pass values with `?`.")
            try:
                answer = items(call(function, database, name, text, verdict))
            except Wrong as mistake:
                quotes = {"'", '"'} & {*name, *text, *verdict}
                if quotes and isinstance(mistake.__cause__, sqlite3.Error):
                    raise Wrong(quoted) from None
                raise
            if answer != [entry[1] for entry in entries[:count] if entry[0] == name]:
                own = _("Return only this user's inputs, as a list of texts, the oldest first.")
                raise Wrong(quoted if "'" in name else own)
        if database.execute("SELECT * FROM history").fetchall() != entries:
            raise Wrong(_("The table does not hold the rows as they were given."))
        database.execute("PRAGMA reverse_unordered_selects = ON")
        if items(call(function, database, "two", "Again", "positive")) != ["좋아요", "Again"]:
            raise Wrong(_("Without `ORDER BY`, a database may give the rows in any order."))
    return _("Every text came back as it was written, and only to its own user.")


def _awkward_pictures() -> Iterator[tuple[bytes, Image.Image, str]]:
    """A file, how a viewer shows it, and the hint for an answer that differs."""
    photo = _photo()
    grey, whole = photo.convert("L"), _("Return a picture in RGB, at its full size.")
    yield _saved(grey), grey.convert("RGB"), whole
    sideways = _("A phone's picture came out sideways. Apply its EXIF orientation.")
    for tag, stored in (
        (6, Image.Transpose.ROTATE_90),
        (3, Image.Transpose.ROTATE_180),
        (8, Image.Transpose.ROTATE_270),
        (2, Image.Transpose.FLIP_LEFT_RIGHT),
    ):
        exif = Image.Exif()
        exif[ORIENTATION] = tag
        yield _saved(photo.transpose(stored), exif=exif), photo, sideways
    behind = _("A transparent part kept its hidden colour. Put white behind it, in every mode.")
    fading = Image.linear_gradient("L").resize(photo.size)
    palette = photo.quantize(64)
    for picture, options in (
        (Image.merge("LA", (grey, fading)), {}),
        (palette, {"transparency": 0}),
        (Image.merge("RGBA", (*photo.split(), fading)).transpose(stored), {"exif": exif}),
    ):
        file = _saved(picture, **options)
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
        white = Image.new("RGBA", upright.size, "white")
        yield file, Image.alpha_composite(white, upright).convert("RGB"), behind
    yield _saved(photo), photo, whole


def _photo(name: str = "coffee") -> Image.Image:
    from skimage import data

    return Image.fromarray(getattr(data, name)())


def _saved(image: Image.Image, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1, **options)
    return file.getvalue()


def _labels(server: TritonServer) -> list[str]:
    return (folder_of(server, "resnet") / "labels.txt").read_text().splitlines()


def _scores(server: TritonServer, image: Any) -> Any:
    return server.infer("resnet", {"image": image}, version=1)["scores"][0]


def _label(server: TritonServer, image: Any) -> str:
    return str(_labels(server)[_scores(server, image).argmax()])
