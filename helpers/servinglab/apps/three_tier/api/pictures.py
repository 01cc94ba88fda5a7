"""From an uploaded file to the tensor that an ImageNet model was trained on."""

import base64
import io
from contextlib import suppress
from typing import Any

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from .failure import Failure

MOST_BYTES, MOST_PIXELS = 20_000_000, 64_000_000
# Named, because some of Pillow's other readers start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
SIDE, CROP = 224, 0.95
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], dtype="float32")

# An iPhone's HEIC is HEIF. The model sees the picture itself, and none of those stored beside it.
pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def read_picture(data: bytes) -> Image.Image:
    """The middle square, upright and in RGB. The file's content decides its format."""
    if not data:
        raise Failure(400, "empty_file", "The file is empty.")
    if len(data) > MOST_BYTES:
        raise too_many_bytes()
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            # Only the header has been read: a tiny file can unpack into gigabytes.
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return _middle_square(image)
    except Image.DecompressionBombError:
        message = f"The picture has more than {MOST_PIXELS:,} pixels."
        raise Failure(413, "too_many_pixels", message, most=MOST_PIXELS // 10**6) from None
    except Exception as error:  # Decoders raise almost anything for a broken file.
        if isinstance(error, UnidentifiedImageError) and not _begins_like_a_picture(data):
            formats = ", ".join(FORMATS).replace("HEIF", "HEIC")
            message = f"The file is not a picture in one of these formats: {formats}."
            raise Failure(415, "not_a_picture", message, formats=formats) from None
        raise Failure(400, "damaged_picture", "The picture is truncated or damaged.") from error


def to_tensor(square: Image.Image) -> Any:
    pixels = np.asarray(square, dtype="float32") / 255
    return ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None].copy()


def as_data_url(square: Image.Image) -> str:
    file = io.BytesIO()
    square.save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def too_many_bytes() -> Failure:
    message = f"The upload is larger than {MOST_BYTES:,} bytes."
    return Failure(413, "too_many_bytes", message, most=MOST_BYTES // 10**6)


def _middle_square(image: Image.Image) -> Image.Image:
    image.draft(
        None, (2 * SIDE, 2 * SIDE)
    )  # A large JPEG can be decoded at a fraction of its size.
    image.load()
    with suppress(Exception):  # Broken EXIF is common, and the pixels are still good.
        ImageOps.exif_transpose(image, in_place=True)
    side = max(1, round(CROP * min(image.size)))
    left, top = ((length - side) // 2 for length in image.size)
    square = _as_rgb(image.crop((left, top, left + side, top + side)))
    return Image.fromarray(np.asarray(square.resize((SIDE, SIDE), Image.Resampling.BICUBIC)))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to nearly pure white.
        values = np.nan_to_num(np.asarray(image, dtype="float32"))
        white = next((top for top in (1, 255, 65535) if values.max() <= top), values.max())
        image = Image.fromarray((values.clip(0) * (255 / white)).round().astype("uint8"))
    elif image.has_transparency_data:  # `convert` would reveal whatever the clear parts hide.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")  # type: ignore[return-value]
    return image.convert("RGB")


def _begins_like_a_picture(data: bytes) -> bool:
    # A BMP is known by two letters, with which a text may begin too.
    accepts = (Image.OPEN[name][1] for name in FORMATS if name != "BMP")
    return any(accept and accept(data[:16]) for accept in accepts)
