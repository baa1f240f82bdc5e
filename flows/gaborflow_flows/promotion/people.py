"""Following each person from the current model to a candidate, by their images and not by their name."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Filing = tuple[str, str]
"""An image's key, and the person whom it stands under."""


class Guess(NamedTuple):
    """What the current model makes of an image."""

    nearest: str
    named: bool  # it is within the threshold


@dataclass(frozen=True)
class Gallery:
    filings: Sequence[Filing]
    right: Mapping[str, bool] = field(default_factory=dict)  # for each held-out image, whether its person was nearest
    names_most: bool = False  # of the known faces that it is shown, so that giving no name says something


@dataclass(frozen=True)
class NewImages:
    """What the current model makes of images that are new under known people's names."""

    people: int = 0
    images: int = 0
    asked: int = 0  # how many it was shown
    recognised: int = 0  # it found their own person nearest
    named: int = 0  # and gave the name
    contradicted: int = 0  # it named them as someone else, and the candidate's hold-out does not bear their name out


@dataclass(frozen=True)
class Changes:
    added: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)  # from the old name to the new
    confused: dict[str, str] = field(default_factory=dict)  # people whose faces now bear another person's name
    misplaced: int = 0  # images that were moved to a person whom they do not fit, less those moved back
    new: NewImages = field(default_factory=NewImages)  # of the people who stayed
    replacements: NewImages = field(default_factory=NewImages)  # of those among them who have none of their old ones


def compare(before: Gallery, after: Gallery, guesses: Mapping[str, Guess]) -> Changes:
    """`guesses` are for a sample of the images that only `after` has."""
    old_keys = {key for key, _ in before.filings}
    new = [(key, person) for key, person in after.filings if key not in old_keys]
    old_people, new_people = ({person for _, person in gallery.filings} for gallery in (before, after))
    moves = _moves(before, after)
    names = _names_by_kept_images(moves)
    names = _names_by_new_images(old_people - set(moves), new, guesses, before.names_most) | names
    stayed, confused = _settle(names, old_people, before)

    def tally(people: set[str]) -> NewImages:
        filed = [(key, person) for key, person in new if person in people]
        asked = [(key, person, guesses[key]) for key, person in filed if key in guesses]
        own = [guess for _, person, guess in asked if stayed.get(guess.nearest) == person]
        others = [key for key, person, guess in asked if guess.named and stayed.get(guess.nearest, person) != person]
        named, contradicted = sum(guess.named for guess in own), sum(not after.right.get(key) for key in others)
        return NewImages(len(people), len(filed), len(asked), len(own), named, contradicted)

    moved = [key for person in stayed for key, name in moves.get(person, []) if name != stayed[person]]
    tested = [key for key in moved if key in before.right and key in after.right]
    return Changes(
        added=sorted(new_people - set(stayed.values()) - set(confused.values())),
        dropped=sorted(old_people - set(stayed) - set(confused)),
        renamed={old: name for old, name in sorted(stayed.items()) if old != name},
        confused=dict(sorted(confused.items())),
        misplaced=sum(before.right[key] - after.right[key] for key in tested),
        new=tally(set(stayed.values())),
        replacements=tally({name for person, name in stayed.items() if person not in moves}),
    )


def _moves(before: Gallery, after: Gallery) -> dict[str, list[Filing]]:
    """For each person, those of their images that are still there, each with the name that it now bears."""
    filings, name_of = set(after.filings), dict(after.filings)
    moves = defaultdict(list)
    for key, person in before.filings:
        if key in name_of:
            moves[person].append((key, person if (key, person) in filings else name_of[key]))
    return dict(moves)


def _names_by_kept_images(moves: Mapping[str, list[Filing]]) -> dict[str, str]:
    """The name that most of a person's images now bear, or else their own if any still does."""
    names = {}
    for person, filings in moves.items():
        votes = Counter(name for _, name in filings)
        name, count = votes.most_common(1)[0]
        if 2 * count > len(filings):
            names[person] = name
        elif person in votes:
            names[person] = person
    return names


def _names_by_new_images(
    people: set[str], new: list[Filing], guesses: Mapping[str, Guess], names_most: bool
) -> dict[str, str]:
    """For people who have none of their old images, the name whose new images the current model takes for theirs."""
    guessed: dict[str, list[Guess]] = {name: [] for _, name in new}
    for key, name in new:
        if key in guesses:
            guessed[name].append(guesses[key])
    names = {}
    for name, found in guessed.items():
        for person, count in Counter(guess.nearest for guess in found if guess.named).items():
            if person in people and 2 * count > len(found):
                names[person] = name
    for person in people.intersection(guessed):  # the same name needs less proof, and none if no image was shown
        theirs = [guess for guess in guessed[person] if guess.nearest == person]
        by_chance = names_most and len(guessed[person]) >= 3 and not any(guess.named for guess in theirs)
        if 3 * len(theirs) >= len(guessed[person]) and not by_chance:  # a stranger is nearest to somebody too
            names[person] = person
    return names


def _settle(names: dict[str, str], old_people: set[str], before: Gallery) -> tuple[dict[str, str], dict[str, str]]:
    """Part people into those whose name is their own, new or not, and those who bear another's.

    Someone merged with a person whom the current model could not tell them from is in neither.
    """
    outcomes = defaultdict(list)
    for key, person in before.filings:
        if key in before.right:
            outcomes[person].append(before.right[key])
    bearers = {name: person for person, name in sorted(names.items()) if name not in old_people or name == person}
    confused = {}
    for person, name in names.items():
        if name not in bearers:
            confused[person] = name
        elif bearers[name] != person:
            both = outcomes[person] + outcomes[bearers[name]]
            if len(outcomes[person]) >= 2 and sum(both) >= 0.8 * len(both):
                confused[person] = name
    return {person: name for name, person in bearers.items()}, confused
