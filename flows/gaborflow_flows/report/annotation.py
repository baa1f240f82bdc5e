"""Pictures with a box and an answer drawn on each face."""

import io
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from gaborflow.faces.decoding import OpenPicture
from gaborflow.model import Identity
from gaborflow.numerics.engine import Threads
from gaborflow_flows.terminal import plain
from gaborflow_storage.sources.entries import Entry, open_entry

SMALLEST, LARGEST = 320, 2400  # pixels on the longer side of what is drawn
NAMED, UNNAMED = "#0b7a3b", "#b3410e"


def annotated(picture: OpenPicture, answers: Sequence[Identity]) -> Image.Image:
    longest = min(max(SMALLEST, *picture.size), LARGEST)
    scale = longest / max(picture.size)
    size = (max(1, round(picture.size[1] * scale)), max(1, round(picture.size[0] * scale)))
    image = Image.fromarray(picture.colour(shrink=1 / scale).values).resize(size)
    draw, line = ImageDraw.Draw(image), max(2, longest // 400)
    for answer in answers:
        x, y, width, height = (value * scale for value in answer.box or (0, 0, *picture.size[::-1]))
        colour = UNNAMED if answer.label is None else NAMED
        text = plain((answer.reason or "").partition(":")[0] if answer.label is None else answer.label)
        font = ImageFont.load_default(max(12, min(width / 7, longest / 35)))
        _, top, right, bottom = draw.textbbox((0, 0), text, font)
        corner = (max(0, min(x, size[0] - right - 2 * line)), min(y + height, size[1] - bottom - 2 * line))
        if answer.matches:
            draw.rectangle((x, y, x + width, y + height), outline=colour, width=line)
        draw.rectangle((*corner, corner[0] + right + 2 * line, corner[1] + bottom + 2 * line), fill=colour)
        draw.text((corner[0] + line, corner[1] + line - top / 2), text, "white", font)
    return image


def save_annotated(results: Sequence[tuple[Entry, Sequence[Identity]]], folder: Path) -> None:
    """Each under its source's own name, with a number if that is taken. No file is ever replaced."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers: Counter[str] = Counter()  # the last that was tried for each name, which thousands of pictures may share
    for (entry, _), jpeg in zip(results, Threads().map(_jpeg, results), strict=True):
        stem = _stem(entry.path)
        while True:
            numbers[stem] += 1
            path = folder / (f"{stem}.jpg" if numbers[stem] == 1 else f"{stem}-{numbers[stem]}.jpg")
            if not path.exists():
                break
        path.write_bytes(jpeg)


def _jpeg(result: tuple[Entry, Sequence[Identity]]) -> bytes:
    entry, answers = result
    annotated(open_entry(entry), answers).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _stem(source: str) -> str:
    stem = posixpath.splitext(posixpath.basename(source))[0]
    return re.sub(r"[^\w.-]", "_", stem).lstrip(".")[:60] or "picture"
