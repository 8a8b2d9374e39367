import io

import numpy as np
import pytest
import soundfile
from PIL import Image
from user_files import picture

from carbonbench.core import media
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Audio

GREY = picture(0).convert("L")
SAMPLES = np.random.default_rng(0).integers(-20_000, 20_000, 300, "int16")


def saved(image, form="PNG", **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def recorded(samples, rate=8000, form="WAV", subtype=None):
    soundfile.write(buffer := io.BytesIO(), samples, rate, subtype, format=form)
    return buffer.getvalue()


def on_its_side():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(GREY.rotate(90, expand=True), exif=exif)


IMAGES = {
    "grey": saved(GREY),
    "bmp": saved(GREY.convert("RGB"), "BMP"),
    "rgba": saved(GREY.convert("RGBA")),
    "palette": saved(GREY.convert("P"), "GIF"),
    "16 bits": saved(Image.fromarray(np.asarray(GREY).astype("uint16") * 257)),
    "cmyk": saved(GREY.convert("CMYK"), "TIFF"),
    "exif": on_its_side(),
}
CLIPS = {
    "wav": recorded(SAMPLES),
    "flac": recorded(SAMPLES, form="FLAC"),
    "24 bits": recorded(SAMPLES, subtype="PCM_24"),
    "stereo": recorded(np.stack([SAMPLES - 50, SAMPLES + 50], axis=1)),
}


@pytest.mark.parametrize("content", IMAGES.values(), ids=IMAGES)
def test_an_image_is_the_same_however_it_was_saved(content):
    image = media.decode("image", content)
    assert (image.mode, image.size, image.info) == ("RGB", GREY.size, {})
    assert image.tobytes() == GREY.convert("RGB").tobytes()


def test_what_is_transparent_is_white():
    drawing = Image.new("RGBA", (2, 1))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    assert np.asarray(media.decode("image", saved(drawing))).tolist() == [[[0] * 3, [255] * 3]]


@pytest.mark.parametrize("content", CLIPS.values(), ids=CLIPS)
def test_a_clip_is_the_same_however_it_was_saved(content):
    clip = media.decode("audio", content)
    assert (clip.rate, clip.samples.tolist()) == (8000, (SAMPLES / 32_768).tolist())


def test_encoding_loses_nothing_and_content_tells_shapes_and_rates_apart():
    samples = np.random.default_rng(0).uniform(-1, 1, 50).astype("float32")
    images = [Image.new("RGB", (2, 3)), Image.new("RGB", (3, 2)), picture(1)]
    seen = [
        *(("image", i) for i in images),
        *(("audio", Audio(samples, r)) for r in (8000, 44_100)),
    ]
    contents = [media.content_of(decoded) for _, decoded in seen]
    assert [media.content_of(media.decode(k, media.encode(d))) for k, d in seen] == contents
    assert len(set(contents)) == len(seen)


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("image", b"<html>", "its format is unknown"),
        ("image", saved(picture(0, (64, 64)), "JPEG")[:900], "truncated"),
        # Only their headers are there, so these are refused before any decoding.
        ("image", b"P6 9000 9000 255 ", "limit of 64,000,000 pixels"),
        ("image", b"P6 90000 90000 255 ", "limit of 64,000,000 pixels"),
        ("audio", b"<html>", "cannot be read"),
        ("audio", recorded(SAMPLES[:0]), "empty"),
        ("audio", recorded(np.zeros(601), rate=1), "limit of 600 seconds"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals(kind, content, message):
    with pytest.raises(UserError, match=message):
        media.decode(kind, content)
