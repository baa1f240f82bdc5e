"""The tables on strangers in docs/results.md."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

import gaborflow
from gaborflow import Model
from gaborflow.faces.decoding import OpenPicture

from measure import data

RATES = (0.001, 0.01, 0.05)
SECOND_NAMES = ("Andrew_Caldecott", "Emmy_Rossum")  # LFW has the photograph of each under another name too


@cache
def people_of(pattern: str) -> list[list[Path]]:
    people: dict[str, list[Path]] = {}
    for path in sorted(data("").glob(pattern), key=lambda path: (len(path.name), path)):
        people.setdefault(path.parent.name, []).append(path)
    return [people[name] for name in sorted(people, key=lambda name: (len(name), name))]


def fitted(images: list[Path], **options: object) -> Model:
    return gaborflow.fit(images, [path.parent.name for path in images], **options)


def features_of(model: Model, images: list) -> np.ndarray:
    return model.features_of([seen[0] for image in images if (seen := model.look(OpenPicture(image)))])


def right(model: Model, probes: list[Path]) -> float:
    """The percent of pictures in which their person is named."""
    found = model.identify(probes, top=1)
    return 100 * len({each.picture for each in found if each.label == probes[each.picture].parent.name}) / len(probes)


def named(model: Model, probes: list) -> float:
    return 100 * len({each.picture for each in model.identify(probes, top=1) if each.label}) / len(probes)


def small(scratch: Path) -> None:
    """Random galleries of a few people with five images each: the known named rightly, and strangers named, in %."""
    for pattern, others, rounds in (("orl/*/*", "", 20), ("photos/known/*/*", "photos/strangers/*/*", 6)):
        people = people_of(pattern)
        for count in (1, 2, 3, 5, 9, 30):
            rates = []
            for seed in range(rounds if count < 30 else rounds // 2):
                random = np.random.default_rng([count, seed])
                order = [list(random.permutation(people[n])) for n in random.permutation(len(people))]
                model = fitted(
                    [path for theirs in order[:count] for path in theirs[:5]], detector="cascade" if others else "none"
                )
                strangers = [path for theirs in (people_of(others) if others else order[count:]) for path in theirs]
                known = [path for theirs in order[:count] for path in theirs[5:]]
                rates.append((right(model, known), named(model, list(random.permutation(strangers)[:100]))))
            print(
                pattern,
                count,
                "people:",
                np.mean(rates, axis=0).round(1),
                "worst strangers",
                np.max(rates, axis=0)[1],
                flush=True,
            )


def grown(model: Model, paths: list[Path], features: np.ndarray) -> Model:
    return model.enrolling(features, [path.parent.name for path in paths], list(map(str, paths)), [""] * len(paths))


def enrolled(scratch: Path) -> None:
    """25 people trained on and five enrolled, with five images each: the % named of each kind, and of strangers."""
    for pattern, detector in (("orl/*/*", "none"), ("photos/known/*/*", "cascade")):
        people, rates = people_of(pattern), []
        for seed in range(6):
            random = np.random.default_rng(seed)
            order = [list(random.permutation(people[n])) for n in random.permutation(len(people))]
            model = fitted([path for theirs in order[:25] for path in theirs[:5]], detector=detector)
            later = [path for theirs in order[25:30] for path in theirs[:5] if model.look(OpenPicture(path))]
            model = grown(model, later, features_of(model, later))
            known = (
                right(model, [path for theirs in some for path in theirs[5:]]) for some in (order[:25], order[25:30])
            )
            rates.append((*known, named(model, [path for theirs in order[30:] for path in theirs])))
        print(pattern, "trained, enrolled, strangers:", np.mean(rates, axis=0).round(1), flush=True)


def promises(scratch: Path) -> None:
    """Promised against measured false accepts on LFW's crops, for trained and for enrolled galleries."""
    everyone = [theirs for theirs in people_of("lfw/*/*") if theirs[0].parent.name not in SECOND_NAMES]
    everyone.sort(key=len, reverse=True)
    reader = fitted([theirs[0] for theirs in everyone[:3]])
    features = cache(lambda path: features_of(reader, [path])[0])
    for count, rounds in ((3, 30), (10, 15), (30, 10), (200, 4), (2000, 2)):
        measured: dict[str, list] = {"trained": [], "enrolled": []}
        for seed in range(rounds):
            random = np.random.default_rng([count, seed])
            chosen = random.permutation(max(300, 3 * count // 2))[:count]
            galleries = [everyone[n][:5] for n in chosen]
            others = random.permutation(np.setdiff1d(np.arange(len(everyone)), chosen))[:1400]
            strangers = np.stack([features(everyone[n][0]) for n in others])
            models = {"trained": fitted([path for theirs in galleries for path in theirs])}
            first = max(1, count // 10)
            later = [path for theirs in galleries[first:] for path in theirs]
            start = fitted([path for theirs in galleries[:first] for path in theirs])
            models["enrolled"] = grown(start, later, np.stack([features(path) for path in later]))
            for kind, model in models.items():
                distances = np.array([each.matches[0].distance for each in model.search(strangers, top=1)])
                at = (replace(model, recipe={**model.recipe, "match": {"false_accept": rate}}) for rate in RATES)
                measured[kind].append([100 * np.mean(distances <= each.threshold) for each in at])
        print(
            count,
            "people:",
            *(f"{kind} {np.mean(rates, axis=0).round(3)}" for kind, rates in measured.items()),
            flush=True,
        )


def _text(image: np.ndarray, random: np.random.Generator) -> Image.Image:
    page = Image.new("L", image.shape[::-1], 255)
    for line in range(8):
        ImageDraw.Draw(page).text((2, 14 * line), "".join(random.choice(list("abcdefghij klmnop"), 16)), 0)
    return page


def _covered(rows: slice, grey: int) -> Callable[..., np.ndarray]:
    def cover(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
        image = image.copy()
        image[rows, 12:80] = grey
        return image

    return cover


SPOILT: dict[str, Callable[..., object]] = {
    "ordinary": lambda image, _: image,
    "blurred": lambda image, _: Image.fromarray(image).filter(ImageFilter.GaussianBlur(3)),
    "dark": lambda image, random: np.clip(image * 0.08 + random.normal(0, 2, image.shape), 0, None).astype(np.uint8),
    "tiny": lambda image, _: Image.fromarray(image).resize((12, 14)),
    "noise": lambda image, random: random.integers(256, size=image.shape).astype(np.uint8),
    "text": _text,
    "masked": _covered(slice(66, None), 230),
    "eyes covered": _covered(slice(42, 60), 10),
    "turned 15°": lambda image, _: Image.fromarray(image).rotate(15),
    "turned 25°": lambda image, _: Image.fromarray(image).rotate(25),
}


def odd(scratch: Path) -> None:
    """A model of 20 ORL people on pictures unlike its own, and galleries that are dirty."""
    orl, random = people_of("orl/*/*"), np.random.default_rng(0)
    gallery = [path for theirs in orl[:20] for path in theirs[:5]]
    model = fitted(gallery)
    kinds = {
        name: [spoil(np.array(Image.open(theirs[0])), random) for theirs in orl[20:]] for name, spoil in SPOILT.items()
    }
    kinds |= {name: [theirs[0] for theirs in people_of(f"{name}/*/*")[:20]] for name in ("yaleb/subset1", "lfw")}
    for name, images in kinds.items():
        same = np.mean([model.verify(*pair).same is True for pair in combinations(images, 2)])
        features = features_of(model, images)
        forced = [model.enrolling(features[[n]], ["new"], ["new"], [""]) for n in range(len(images))]
        taken = [
            np.mean([each.label == "new" for each in one.search(np.delete(features, n, 0), 1)])
            for n, one in enumerate(forced)
        ]
        print(f"{name}: pairs called the same {same:.1%}; others named after one is forced in {np.mean(taken):.1%}")
    true = [model.verify(*pair).same is True for theirs in orl[20:] for pair in combinations(theirs, 2)]
    print(f"true pairs of unseen people accepted: {100 * np.mean(true):.1f}%")

    def show(what: str, model: Model, count: int) -> None:
        known, strangers = (
            [path for theirs in orl[:count] for path in theirs[5:]],
            [path for theirs in orl[count:] for path in theirs],
        )
        print(f"{what}: {right(model, known):.1f}% of the known, {named(model, strangers):.1f}% of strangers")

    labels = [path.parent.name for path in gallery]
    for n in random.permutation(len(gallery))[:8]:
        labels[n] = gallery[(n + 5 * random.integers(1, 20)) % len(gallery)].parent.name
    show("ORL 20 with eight misfiled", gaborflow.fit(gallery, labels), 20)
    gallery, still = [path for theirs in orl[:30] for path in theirs[:5]], np.array(Image.open(orl[0][0]))
    video = [np.roll(still, random.integers(-2, 3, 2), (0, 1)) + random.normal(0, 2, still.shape) for _ in range(1000)]
    labels = [path.parent.name for path in gallery] + [orl[0][0].parent.name] * len(video)
    show("ORL 30 with 1,000 frames of one", gaborflow.fit(gallery + video, labels), 30)


def other_recipes(scratch: Path) -> None:
    """Strangers named under other recipes, in random galleries of 30 ORL people."""
    orl = people_of("orl/*/*")
    for recipe, each, rounds in (
        ("gabor-nnda", 2, 30),
        ("gabor-nnda", 5, 5),
        ("glsda", 5, 5),
        ("gabor-lle", 5, 5),
        ("gabor-isomap", 5, 5),
        ("gabor-eigenmaps", 5, 5),
    ):
        rates = []
        for seed in range(rounds):
            order = [orl[n] for n in np.random.default_rng(seed).permutation(len(orl))]
            model = fitted([path for theirs in order[:30] for path in theirs[:each]], recipe=recipe)
            strangers = [path for theirs in order[30:] for path in theirs]
            rates.append((right(model, [theirs[-1] for theirs in order[:30]]), named(model, strangers)))
        print(
            recipe,
            each,
            "images:",
            np.mean(rates, axis=0).round(1),
            "worst strangers",
            np.max(rates, axis=0)[1],
            flush=True,
        )
