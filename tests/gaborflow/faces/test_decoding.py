import bz2
import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, PngImagePlugin

from gaborflow import InputError, load_recipe
from gaborflow.faces.decoding import OpenPicture, UnusableError, as_pictures
from gaborflow.faces.framing import Eyes, Framing, check_content, frame, read_frame

from drawn import encoded, face

GREY = face(1)
COLOUR = np.dstack([GREY, face(2), face(3)])
FRAMING = Framing(48, 40, 0.25, 0.5)


def turned(orientation, undo, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(Image.fromarray(GREY).transpose(undo), kind, exif=exif, lossless=True)


def palette():
    image = Image.fromarray(255 - GREY).convert("P")
    image.putpalette([255 - level for level in range(256) for _ in range(3)])
    return image


def deep(samples, suffix):
    return cv2.imencode(suffix, samples[..., ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, 1] * (suffix == ".tif"))[1].tobytes()


def white_is_zero():
    data = encoded(~(GREY.astype(np.uint16) * 257), "TIFF")
    return data.replace(struct.pack("<HHIH", 262, 3, 1, 1), struct.pack("<HHIH", 262, 3, 1, 0))


LOSSLESS = {
    **{kind: encoded(GREY, kind) for kind in ("PPM", "PNG", "BMP", "TIFF", "GIF", "JPEG2000")},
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
    "16-bit white is zero": white_is_zero(),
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
        (b"\xff\x0a" + bytes(99), "does not read JPEG XL images: save it as"),
        (encoded(GREY)[:900], "damaged"),
        (encoded(GREY, "JPEG")[:700], "damaged"),
        (png_claiming(11_000), "over the limit"),
        (png_claiming(200_000), "over the limit"),
        (encoded(np.full((9, 9), 77, np.uint8)), "every pixel is the same"),
        (encoded(np.where(GREY[9, 9] == GREY, np.nan, GREY).astype(np.float32), "TIFF"), "NaN"),
    ],
    ids=range(9),
)
def test_an_unusable_file_has_its_reason(data, cause):
    with pytest.raises(InputError, match=cause):
        check_content(read_frame(OpenPicture(data), FRAMING))


def opened(data):
    return Image.open(io.BytesIO(data))


@pytest.mark.parametrize(
    "form",
    [
        encoded(COLOUR),
        bytearray(encoded(COLOUR)),
        io.BytesIO(encoded(COLOUR)),
        opened(encoded(COLOUR)),
        COLOUR,
        np.asfortranarray(COLOUR),
        COLOUR.astype(np.int64),
        COLOUR.astype(">u2") * 257,
        COLOUR / 255,
        COLOUR.astype(np.float32),
        np.dstack([COLOUR / 255, np.ones((64, 64))]),
        *(deep(COLOUR.astype(np.uint16) * gain, kind) for gain in (16, 257) for kind in (".png", ".tif", ".ppm")),
        deep(COLOUR / np.float32(255), ".tif"),
    ],
    ids=range(18),
)
def test_every_form_of_a_colour_picture_gives_the_same_pixels(form):
    picture = OpenPicture(form)
    assert picture.size == (64, 64)
    np.testing.assert_array_equal(picture.colour().values, COLOUR)
    np.testing.assert_array_equal(picture.grey().values, Image.fromarray(COLOUR).convert("L"))


@pytest.mark.parametrize("form", [form for form in LOSSLESS if "bz2" not in form])
def test_a_path_and_a_pil_image_show_what_the_file_shows(form, tmp_path):
    (path := tmp_path / "face").write_bytes(LOSSLESS[form])
    for picture in (path, str(path), opened(LOSSLESS[form])):
        np.testing.assert_array_equal(OpenPicture(picture).colour().values, np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    "data",
    [
        encoded(GREY, "AVIF", quality=95),
        (Path(__file__).parent / "synthetic.heic").read_bytes(),  # GREY, stored on its side as a phone stores it
        encoded(Image.fromarray(GREY).convert("RGB").convert("LAB"), "TIFF"),
        encoded(GREY, "JPEG", quality=95, dpi=(72, 72), exif=b"Exif\0\0not a tiff header"),
    ],
    ids=["AVIF", "HEIC", "Lab", "malformed EXIF"],
)
def test_lossy_forms_give_nearly_the_same_pixels(data):
    assert np.abs(OpenPicture(data).grey().values.astype(int) - GREY).mean() < 2


def with_exif_after_the_pixels(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    chunk, data = b"eXIf" + exif.tobytes()[6:], encoded(image)
    return data[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[-12:]


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "AVIF", "TIFF", "PNG", "late PNG"])
def test_an_orientation_turns_the_size_with_the_pixels_wherever_it_is_kept(kind):
    upright, xmp = GREY[:, :48], '<x tiff:Orientation="6"/>'
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp)
    stored, options = np.rot90(upright), {"xmp": xmp.encode(), "pnginfo": text, "tiffinfo": {700: xmp.encode()}}
    if kind == "late PNG":
        data = with_exif_after_the_pixels(stored)
    else:
        data = encoded(stored, kind, **options, **({} if kind == "TIFF" else {"quality": 95}))
    for picture in map(OpenPicture, (data, opened(data))):
        assert picture.size == (64, 48)
        assert np.abs(picture.grey().values.astype(int) - upright).mean() < 2


def test_one_jpeg_can_be_decoded_at_several_sizes():
    data = encoded(COLOUR, "JPEG")
    picture = OpenPicture(data)
    small, half, whole = picture.colour(4), picture.grey(2), picture.colour()
    assert (small.values.shape, small.scale, half.values.shape, half.scale) == ((16, 16, 3), 0.25, (32, 32), 0.5)
    np.testing.assert_array_equal(whole.values, opened(data))


def test_the_input_is_left_as_it_was():
    data = turned(6, Image.Transpose.ROTATE_90, "JPEG")
    image, file = opened(data), io.BytesIO(data)
    file.seek(7)
    np.testing.assert_array_equal(OpenPicture(file).grey().values, OpenPicture(image).grey(4).values)
    assert (file.tell(), image.getexif()[0x0112]) == (7, 6)
    np.testing.assert_array_equal(image, opened(data))


@pytest.mark.parametrize(
    ("images", "number"),
    [
        ("a.png", 1),
        (b"bytes", 1),
        (io.BytesIO(b"two\nlines"), 1),
        (Image.fromarray(COLOUR), 1),
        (GREY, 1),
        (COLOUR, 1),
        (GREY[..., None], 1),
        (np.stack([GREY] * 3), 3),
        (np.stack([COLOUR] * 2), 2),
        (np.array(["a.png", "b.png"]), 2),
        (iter([GREY, "a.png"]), 2),
    ],
)
def test_one_picture_or_many_become_a_list(images, number):
    assert len(as_pictures(images)) == number


@pytest.mark.parametrize("shape", [(10, 4096), (400, 4096), (4096,), (2, 3, 64, 64), (64, 64, 2), (64, 3), ()])
def test_an_ambiguous_shape_is_refused(shape):
    with pytest.raises(InputError, match="array"):
        as_pictures(np.zeros(shape))


@pytest.mark.parametrize(
    ("picture", "cause"),
    [("no/such.png", "no/such.png: No such file"), (".", "directory"), (io.StringIO(), "'rb'"), (None, "NoneType")],
)
def test_what_is_no_picture_is_an_input_error(picture, cause):
    with pytest.raises(InputError, match=cause):
        OpenPicture(picture)


def test_colour_with_nan_is_unusable():
    with pytest.raises(UnusableError, match="NaN"):
        OpenPicture(COLOUR * np.nan)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(MemoryError(), MemoryError), (OSError("out of memory when reading"), MemoryError), (OSError(5, "I/O"), OSError)],
)
def test_a_fault_of_the_machine_is_not_blamed_on_the_image(monkeypatch, fault, raised):
    def fail(image):
        raise fault

    monkeypatch.setattr(ImageFile.ImageFile, "load", fail)
    with pytest.raises(raised):
        OpenPicture(encoded(GREY)).grey()


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(LOSSLESS)), st.integers(0, 199), st.binary(min_size=1, max_size=2))
def test_a_damaged_header_gives_pixels_of_the_stated_size_or_an_input_error(form, position, junk):
    data = LOSSLESS[form]
    try:
        picture = OpenPicture(data[:position] + junk + data[position + len(junk) :])
        shape = picture.grey().values.shape
    except InputError:
        return
    assert shape == picture.size
