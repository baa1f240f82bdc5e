"""People's labels are text."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np


def canonical(label: str) -> str:
    """The form in which labels are compared: NFC and NFD spellings are one, as are a space and a no-break one."""
    return unicodedata.normalize("NFC", label).replace("\u00a0", " ")


def number_people(labels: Iterable[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The people in sorted order, each spelt as first seen, and every label's number among them."""
    spellings: dict[str, str] = {}
    forms = []
    for label in labels:
        forms.append(form := canonical(label))
        spellings.setdefault(form, label)
    numbers = {form: number for number, form in enumerate(sorted(spellings))}
    return tuple(spellings[form] for form in numbers), np.array([numbers[form] for form in forms], np.int64)


def sample_of(images: Mapping[str, int], shown: int = 3) -> str:
    """How many people there are, and the first few with their numbers of images.

    >>> sample_of({"Ada": 4, "Bob": 2, "Cy": 1}, shown=2)
    '3 people (Ada: 4, Bob: 2, ...)'
    """
    first = [f"{label}: {number:,}" for label, number in islice(images.items(), shown)]
    if len(images) > shown:
        first.append("...")
    return f"{len(images):,} {'person' if len(images) == 1 else 'people'} ({', '.join(first)})"


def turns(people: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """Each row's place, from 0, among its person's rows in order of priority."""
    order = np.lexsort((priority, people))
    places = np.empty(len(people), int)
    places[order] = np.arange(len(people)) - np.searchsorted(people[order], people[order])
    return places


def hash_of(label: str) -> int:
    """64 bits that stand for a person in choices that must be the same every night."""
    return int(hashlib.sha256(canonical(label).encode(errors="surrogatepass")).hexdigest()[:16], 16)
