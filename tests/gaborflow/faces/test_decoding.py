import bz2
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from gaborflow import InputError, load_recipe
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.framing import Eyes, Framing, check_content, frame, read_frame

from drawn import encoded, face

GREY = face(1)
FRAMING = Framing(48, 40, 0.25, 0.5)


def turned(orientation, undo, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(Image.fromarray(GREY).transpose(undo), kind, exif=exif, lossless=True)


def palette():
    image = Image.fromarray(255 - GREY).convert("P")
    image.putpalette([255 - level for level in range(256) for _ in range(3)])
    return image


LOSSLESS = {
    **{kind: encoded(GREY, kind) for kind in ("PPM", "PNG", "BMP", "TIFF", "GIF")},
    **{mode: encoded(Image.fromarray(GREY).convert(mode), "TIFF") for mode in ("RGB", "RGBA", "LA", "CMYK")},
    **{f"16-bit {kind}": encoded(GREY.astype(np.uint16) * 257, kind) for kind in ("PNG", "TIFF", "PPM")},
    **{f"EXIF {kind}": turned(6, Image.Transpose.ROTATE_90, kind) for kind in ("PNG", "WEBP", "TIFF")},
    "mirrored EXIF": turned(2, Image.Transpose.FLIP_LEFT_RIGHT, "PNG"),
    "WebP": encoded(GREY, "WEBP", lossless=True),
    "palette": encoded(palette()),
    "big-endian TIFF": encoded((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
    "12 bits in 16": encoded(GREY.astype(np.uint16) * 16),
    "float to 1": encoded(GREY / np.float32(255), "TIFF"),
    "float to 255": encoded(GREY.astype(np.float32), "TIFF"),
    "ppm.bz2": bz2.compress(encoded(Image.fromarray(GREY).convert("RGB"), "PPM")),
}


@pytest.mark.parametrize("form", LOSSLESS)
@pytest.mark.parametrize("recipe", ["default", "gabor-nnda", "pixels"])
def test_every_lossless_form_gives_the_same_features(form, recipe):
    features = load_recipe(recipe, ["features.size=64"] * (recipe == "pixels")).features
    found, expected = features.extract(
        np.stack([read_frame(OpenPicture(LOSSLESS[form]), features.framing), frame(GREY, features.framing)])
    )
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("mode", ["LA", "RGBA"])
def test_transparent_pixels_show_white_whatever_they_hide(mode):
    image, shown = Image.fromarray(GREY).convert(mode), GREY.copy()
    image.putalpha(Image.fromarray(np.where(np.arange(64) < 20, 0, 255).astype(np.uint8) * np.ones((64, 1), np.uint8)))
    shown[:, :20] = 255
    np.testing.assert_array_equal(read_frame(OpenPicture(encoded(image)), FRAMING), frame(shown, FRAMING))


@pytest.mark.parametrize("eyes", [None, Eyes(700, 800, 1300, 850)])
def test_a_large_jpeg_decoded_at_reduced_size_gives_nearly_the_same_frame(eyes):
    large = Image.fromarray(GREY).resize((2001, 1999), Image.Resampling.BICUBIC)
    found = read_frame(OpenPicture(encoded(large.convert("RGB"), "JPEG", quality=95)), FRAMING, eyes)
    assert np.abs(found - frame(np.asarray(large), FRAMING, eyes)).mean() < 0.7


@pytest.mark.parametrize("eyes", [Eyes(100, 120, 180, 120), Eyes(90, 150, 200, 110), Eyes(140, 100, 165, 110)])
def test_alignment_puts_the_eyes_in_their_places(eyes):
    y, x = np.mgrid[:300, :320]
    sd = eyes.distance / 12
    spots = sum(np.exp(-((x - ex) ** 2 + (y - ey) ** 2) / (2 * sd**2)) for ex, ey in (eyes[:2], eyes[2:]))
    aligned = np.maximum(frame(spots, FRAMING, eyes) - 0.1, 0)
    for half, expected in ((aligned[:, :20], (11.5, 9.5)), (aligned[:, 20:], (11.5, 9.5))):
        centre = [(half * axis).sum() / half.sum() for axis in np.indices(half.shape)]
        np.testing.assert_allclose(centre, expected, atol=0.1)


@pytest.mark.parametrize(
    ("eyes", "cause"),
    [
        ((40, 20, 20, 20), "swapped"),
        ((20, 20, 20, 20), "same point"),
        ((20, 20, 64, 20), "outside"),
        ((-3, 20, 40, 20), "outside"),
    ],
)
def test_impossible_eyes_are_named(eyes, cause):
    with pytest.raises(InputError, match=cause):
        read_frame(OpenPicture(encoded(GREY)), FRAMING, Eyes(*eyes))


def png_claiming(side):
    data = bytearray(encoded(GREY))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (encoded(GREY)[:900], "damaged"),
        (encoded(GREY, "JPEG")[:700], "damaged"),
        (png_claiming(11_000), "over the limit"),
        (png_claiming(200_000), "over the limit"),
        (encoded(np.full((9, 9), 77, np.uint8)), "every pixel is the same"),
        (encoded(np.where(GREY[9, 9] == GREY, np.nan, GREY).astype(np.float32), "TIFF"), "NaN"),
    ],
    ids=range(8),
)
def test_an_unusable_file_has_its_reason(data, cause):
    with pytest.raises(InputError, match=cause):
        check_content(read_frame(OpenPicture(data), FRAMING))
