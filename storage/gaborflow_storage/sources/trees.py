"""Which folders of a tree are people, and which are only sessions, splits or groups."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import takewhile

Folder = tuple[str, ...]  # the names from the source down

# The names of splits, sessions and kinds of picture.
_NOT_A_PERSON = re.compile(
    r"""(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?|gallery|probes?|query|enroll?(ment)?)
        ([ _-]?(set|data|images))?
    | (session|sess|day|week|visit|video|vid|clip|take|shoot|seq(uence)?|cam(era)?|pose|batch|part|fold|split|set
        |subset|site|round|phase|trial|run|disc|dvd) [ _-]?([0-9]+|(?<=[ _-])[a-z])
    | (19|20)[0-9]{2}([._-][0-9]{2}){1,2}([ _T].*)?
    | images?|imgs?|photos?|pictures?|pics|faces|frames|videos|data(set)?|dcim|raw|originals?|cropped|crops|aligned
    | front(al)?|profile|left|right|indoors?|outdoors?|old|new""",
    re.IGNORECASE | re.VERBOSE,
)
_FEWEST_PEOPLE = 4  # fewer folders of folders than this are taken for groups, such as staff and students
_MOST_SESSIONS = 9  # more names than this, repeated in a few folders, are taken for people


class Tree:
    """The folders that hold a data set's images."""

    def __init__(self, folders: Iterable[str]) -> None:
        paths: dict[str, Folder] = {folder: tuple(filter(None, folder.split("/"))) for folder in dict.fromkeys(folders)}
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths.values(), strict=False))))
        children: dict[Folder, set[str]] = defaultdict(set)
        for path in paths.values():
            for level, name in enumerate(path):
                children[path[:level]].add(name)
        # Val is a person when she is beside Ada, and a split when she is beside train.
        sessions = {parent for parent, names in children.items() if all(map(_NOT_A_PERSON.fullmatch, names))}
        # For each folder, those on the way to it that could be a person.
        ways = {
            folder: [path[: level + 1] for level in range(len(path)) if path[:level] not in sessions]
            for folder, path in paths.items()
        }
        # Folders that hold the whole set are not people, unless there is nobody else.
        self.undivided = all(len(step) <= shared for way in ways.values() for step in way)
        self._ways = {
            folder: way[-1:] if self.undivided else [step for step in way if len(step) > shared]
            for folder, way in ways.items()
        }

    def person(self, folder: str) -> str | None:
        """The name of the deepest folder that could be a person, if there is one."""
        way = self._ways[folder]
        return way[-1][-1] if way else None

    def person_level(self) -> int:
        """The level, from 0, at which most people's folders are."""
        return Counter(len(way[-1]) - 1 for way in self._ways.values() if way).most_common(1)[0][0]

    def rival_level(self) -> int | None:
        """The level, from 0, of folders further up that are as likely to be the people, if there are any."""
        deepest = {way[-1] for way in self._ways.values() if way}
        above = {way[-1]: way[-2] for way in self._ways.values() if len(way) > 1}
        namesakes = Counter(name for name, _ in {(folder[-1], parent[-1]) for folder, parent in above.items()})
        parents = set(above.values())
        more_groups_than_members = len(parents) >= _FEWEST_PEOPLE and len(parents) ** 2 > len(above)
        many_names = len(namesakes) > max(_MOST_SESSIONS, 2 * len(parents))
        for folder, parent in above.items():
            name, outer = folder[-1], parent[-1]
            if (
                more_groups_than_members
                or (namesakes[name] > 1 and (name.isdigit() or not many_names))  # ada/0 and bob/0
                or parent in deepest  # ada/1.jpg and ada/wedding/2.jpg
                or name.startswith((f"{outer}_", f"{outer}-", f"{outer} "))  # ada/ada_1
                or (_NOT_A_PERSON.fullmatch(name) and not name.isalpha())  # ada/day1 beside ada/wedding
            ):
                return len(parent) - 1
        return None
