"""Pictures as people have them, from the bytes to the real model's label."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from app_support import COFFEE, Tiers, deep, refusal, saved, turned
from servinglab import pretrained_repository
from servinglab.apps.three_tier.api import pictures
from servinglab.apps.three_tier.api.failure import Failure

TURN = Image.Transpose
GREY = COFFEE.convert("L")
JPEG = saved(COFFEE, "JPEG")


def cut_out(colour):
    image = COFFEE.convert("RGBA")
    image.paste(colour, (0, 0, 600, 60))
    return image


ON_WHITE = cut_out("white").convert("RGB")
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Each file, and the clean picture that it shows.
FORMS = {
    "mirrored": (lambda: turned(2, TURN.FLIP_LEFT_RIGHT), COFFEE),
    "upside down": (lambda: turned(3, TURN.ROTATE_180), COFFEE),
    "turned left": (lambda: turned(6, TURN.ROTATE_90), COFFEE),
    "turned right": (lambda: turned(8, TURN.ROTATE_270), COFFEE),
    "turned TIFF": (lambda: turned(6, TURN.ROTATE_90, "TIFF"), COFFEE),
    "turned WebP": (lambda: turned(6, TURN.ROTATE_90, "WEBP"), COFFEE),
    "turned HEIC": (lambda: turned(6, TURN.ROTATE_90, "HEIF"), COFFEE),
    "mirrored HEIC": (lambda: turned(2, TURN.FLIP_LEFT_RIGHT, "HEIF"), COFFEE),
    "HEIC in tiles": (lambda: saved(COFFEE, "HEIF", tile_size=256, thumbnails=[64]), COFFEE),
    "10-bit HEIC": (lambda: saved(deep("uint16", 65535), "HEIF"), GREY),
    "broken EXIF": (lambda: saved(COFFEE, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\xff"), COFFEE),
    "grey": (lambda: saved(GREY, "JPEG"), GREY),
    "grey with alpha": (lambda: saved(GREY.convert("LA")), GREY),
    "CMYK": (lambda: saved(COFFEE.convert("CMYK"), "JPEG"), COFFEE),
    "CMYK, wrong profile": (
        lambda: saved(COFFEE.convert("CMYK"), "TIFF", icc_profile=SRGB),
        COFFEE,
    ),
    "16-bit PNG": (lambda: saved(deep("uint16", 65535)), GREY),
    "16-bit big-endian TIFF": (lambda: saved(deep(">u2", 65535), "TIFF"), GREY),
    "float TIFF": (lambda: saved(deep("float32", 1), "TIFF"), GREY),
    "transparent": (lambda: saved(cut_out((0, 255, 0, 0))), ON_WHITE),
    "transparent palette": (lambda: saved(cut_out((0, 255, 0, 0)).quantize()), ON_WHITE),
    "progressive": (lambda: saved(COFFEE, "JPEG", progressive=True), COFFEE),
    "12 megapixels": (lambda: saved(COFFEE.resize((4200, 2800)), "JPEG"), COFFEE),
    "data after the end": (lambda: JPEG + bytes(5000), COFFEE),
    "animated": (lambda: saved(COFFEE, "GIF", save_all=True, append_images=[GREY]), COFFEE),
    **{kind: (lambda kind=kind: saved(COFFEE, kind), COFFEE) for kind in pictures.FORMATS},
}
REFUSED = {
    "empty": (lambda: b"", 400, "empty_file"),
    "half a JPEG": (lambda: JPEG[: len(JPEG) // 2], 400, "damaged_picture"),
    "the start of a JPEG": (lambda: JPEG[:20], 400, "damaged_picture"),
    "half a PNG": (lambda: saved(COFFEE)[:200_000], 400, "damaged_picture"),
    "half a WebP": (lambda: saved(COFFEE, "WEBP")[:9000], 400, "damaged_picture"),
    "half a HEIC": (lambda: saved(COFFEE, "HEIF")[:5000], 400, "damaged_picture"),
    "the start of a HEIC": (lambda: saved(COFFEE, "HEIF")[:40], 400, "damaged_picture"),
    "text": (lambda: "안녕".encode(), 415, "not_a_picture"),
    "SVG": (lambda: b"<svg xmlns='http://www.w3.org/2000/svg'/>", 415, "not_a_picture"),
    "PostScript": (lambda: saved(COFFEE, "EPS"), 415, "not_a_picture"),
    "a byte too many": (lambda: JPEG.ljust(pictures.MOST_BYTES + 1), 413, "too_many_bytes"),
    "far too many bytes": (lambda: bytes(3 * pictures.MOST_BYTES), 413, "too_many_bytes"),
    "a row too many": (lambda: saved(Image.new("1", (8000, 8001))), 413, "too_many_pixels"),
    "a bomb": (lambda: saved(Image.new("1", (20_000, 10_000))), 413, "too_many_pixels"),
}


@pytest.fixture(scope="module")
def tiers(tmp_path_factory):
    return Tiers(pretrained_repository(tmp_path_factory.mktemp("models"), "resnet"))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_pictures_pixels_and_label(form, tiers):
    make, clean = FORMS[form]
    seen, right = (np.asarray(pictures.read_picture(f), int) for f in (make(), saved(clean)))
    assert np.abs(seen - right).mean() < 6  # A lossy format accounts for this much.
    assert tiers.picture(make(), name="wrong.txt").json()["answer"] == "espresso"


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_by_name_and_never_reaches_triton(case, tiers):
    make, *expected = REFUSED[case]
    with tiers.triton.count_batches("resnet") as formed:
        assert refusal(tiers.picture(make())) == tuple(expected)
    assert not formed


def test_a_heic_has_the_same_limit_on_pixels(monkeypatch):
    monkeypatch.setattr(pictures, "MOST_PIXELS", 60 * 40 - 1)
    with pytest.raises(Failure, match="pixels"):
        pictures.read_picture(saved(COFFEE.reduce(10), "HEIF"))


def test_an_upload_of_unstated_length_is_limited_too(tiers):
    def chunks():
        yield b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
        yield from [bytes(1_000_000)] * 25

    form = {"Content-Type": "multipart/form-data; boundary=x"}
    reply = tiers.client.post("/classify/picture", content=chunks(), headers=form)
    assert refusal(reply) == (413, "too_many_bytes")


def test_a_korean_file_name_is_kept(tiers):
    from_a_mac = "\u110f\u1165\u1111\u1175 1.jpg"
    assert tiers.picture(JPEG, name=from_a_mac).json()["answer"] == "espresso"
    assert tiers.client.get("/history").json()[0]["input"] == "커피 1.jpg"


def test_a_model_is_chosen_by_name_and_version(tiers):
    cat = saved(COFFEE.rotate(40))
    one, two, newest = (tiers.picture(cat, model="resnet", version=v).json() for v in (1, 2, ""))
    assert [reply["version"] for reply in (one, two, newest)] == ["1", "2", "2"]
    assert one["top"] != two["top"]
    assert refusal(tiers.picture(cat, version=3)) == (404, "unknown_version")
    assert refusal(tiers.picture(cat, version="../1")) == (400, "bad_request")
    assert refusal(tiers.picture(cat, model="../resnet")) == (404, "unknown_model")


@pytest.mark.parametrize("size", [(1, 1), (1, 60_000), (60_000, 2)])
def test_any_shape_fits(size):
    square = pictures.read_picture(saved(Image.new("RGB", size)))
    assert pictures.to_tensor(square).shape == (1, 3, 224, 224)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(pictures.FORMATS), st.integers(0, 300), st.binary(min_size=1, max_size=8))
def test_a_damaged_file_is_read_or_refused(kind, at, junk):
    file = saved(COFFEE.reduce(20), kind)
    try:
        assert pictures.read_picture(file[:at] + junk + file[at + len(junk) :]).mode == "RGB"
    except Failure as failure:
        assert 400 <= failure.status < 500
