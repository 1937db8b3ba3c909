"""Canvas, as in its ``content_zipper.rb`` and ``gradebook_exporter.rb``.

A file is ``NAME_LATE_USER_UPLOAD_title``. The name is in lower case with only its word
characters, and may be a group's. Anonymous marking has ``anon_ID`` for name and user.
"""

import re
from collections import defaultdict
from math import log
from pathlib import PurePosixPath
from statistics import median

from qrlib.grading.platforms.base import (
    NOTEBOOK,
    Download,
    Gradebook,
    NoMatch,
    Owner,
    Person,
    full_names,
    upload_of,
)

_END = r"_((?P<upload>[1-9][0-9]*)_.+|(text|link)\.html)"
_ANONYMOUS = re.compile(r"(?P<late>LATE_)?(?P<id>anon_[A-Za-z0-9]+)" + _END)
_NAME = re.compile(r"[\w\x80-\U0010ffff]*")  # Python's \w lacks combining marks.
_AFTER_NAME = re.compile(r"_(?P<late>LATE_)?(?P<id>[1-9][0-9]*)" + _END)
_ASSIGNMENT = re.compile(r".*\(\d+\)")
_IDENTITY = (
    *("student", "lastname", "firstname", "id", "sis user id", "sis login id"),
    *("integration id", "root account", "section"),
)
_SMALL = 100  # A number below this is likelier a team's or a week's than an id.


def readings(file: str) -> list[Owner]:
    """Return each owner that a file's name could stand for.

    Canvas lets a name end in a number, though not hold one between underscores. As a
    title can start with a number, there may be two.

    Examples
    --------
    >>> [owner.id for owner in readings("team_1_101_9001_w.ipynb")]
    ['1', '101']
    """
    if match := _ANONYMOUS.fullmatch(file):
        return [_owner("", match)]
    found = []
    for end in (place for place, letter in enumerate(file) if letter == "_"):
        name = file[:end]
        if not _NAME.fullmatch(name) or re.search(r"_[0-9]+_|_LATE(_|$)", name):
            break
        if match := _AFTER_NAME.fullmatch(file, end):
            found.append(_owner(name, match))
    return found


def _owner(name: str, match: re.Match[str]) -> Owner:
    student = "_".join(filter(None, [name, match["id"]]))
    order = int(match["upload"] or 0)
    return Owner(student, match["id"], name, bool(match["late"]), order)


def owners(download: Download) -> dict[PurePosixPath, Owner]:
    """Return the owner of each file that has a name of Canvas's making."""
    options = {path: found for path in download.paths if (found := readings(path.name))}
    sure = [one for one, *other in options.values() if not other and one.name]
    sure = [owner for owner in sure if owner.order]
    chosen = {path: _likeliest(found, sure) for path, found in options.items()}
    if download.is_certain:
        return chosen

    # "hw_1_2024_ann.ipynb" has the same shape, but those have few and small ids,
    # or repeat the number that would be the upload's.
    groups: dict[str, list[PurePosixPath]] = defaultdict(list)
    for path, owner in chosen.items():
        groups[owner.id].append(path)
    n_notebooks = sum(bool(NOTEBOOK.search(path.name)) for path in download.paths)
    is_most = 2 * len(chosen) > n_notebooks
    for paths in groups.values():
        notebooks = [chosen[path] for path in paths if NOTEBOOK.search(path.name)]
        is_plausible = (is_most and (len(groups) > 2 or len(notebooks) < 2)) or all(
            not owner.name or owner.late or _SMALL <= int(owner.id) < owner.order
            for owner in notebooks
        )
        if (
            not is_plausible
            or len({owner.order for owner in notebooks}) < len(notebooks)
            or len({chosen[path].name for path in paths}) > 1
        ):
            for path in paths:
                del chosen[path]
    return chosen if 2 * len(chosen) >= len(options) else {}


def _likeliest(found: list[Owner], sure: list[Owner]) -> Owner:
    """Choose the reading whose two numbers are most like those of the other files."""
    if len(found) == 1:
        return found[0]
    if not found[-1].order:  # Only a text entry has no upload, and its name is fixed.
        return found[-1]
    if not sure:
        return found[int(found[0].id) < _SMALL and found[0].order < found[1].order]
    user = median(log(int(owner.id)) for owner in sure)
    upload = median(log(owner.order) for owner in sure)
    # Uploads made in one week have close numbers; users need not.
    return min(
        found,
        key=lambda o: abs(log(int(o.id)) - user) + 3 * abs(log(o.order) - upload),
    )


class Export(Gradebook):
    """Grades, Export."""

    title = "Canvas"

    @staticmethod
    def is_header(names: list[str]) -> bool:
        return {"id", "section"} <= set(names) and bool(
            {"student", "lastname"} & {*names}
        )

    def person(self, cells: list[str]) -> Person | None:
        last, _, first = self.cell(cells, "student").partition(",")
        last, first = (
            last or self.cell(cells, "lastname"),
            first or self.cell(cells, "firstname"),
        )
        logins = [self.cell(cells, name) for name in ("sis user id", "sis login id")]
        logins.append(logins[-1].partition("@")[0])
        names = full_names(first.strip(), last)
        user = self.cell(cells, "id").removesuffix(".0")  # As pandas saves it.
        return Person(cells, user, names, tuple(logins))

    def grade_columns(self) -> list[int]:
        return [k for k, name in enumerate(self.header) if _ASSIGNMENT.fullmatch(name)]

    def maximum(self, column: int) -> str:
        for cells in self.table.rows.values():
            if "points possible" in map(str.casefold, map(str.strip, cells)):
                return cells[column]
        return ""

    def uploaded(self, column: int) -> list[int]:
        return [*(k for k, name in enumerate(self.header) if name in _IDENTITY), column]

    @property
    def delimiter(self) -> str:
        return ";" if self.table.delimiter == ";" else ","

    def find(self, owner: Owner, file: str) -> list[Person]:
        if owner.id.startswith("anon_"):
            raise NoMatch(
                "it is anonymous. Once Canvas shows the names, download the files "
                "again and grade them into the same folder, which keeps your marks"
            )
        both = {(one.id, one.name) for one in readings(upload_of(file).name)}
        if (owner.id, owner.name) not in both:  # The file came by another way.
            both = {(owner.id, owner.name)}
        people = [
            person
            for person in self.people
            if any(person.id == id_ and person.is_called(name) for id_, name in both)
        ]
        return people if len(people) == 1 else self.checked(owner, lambda _: False)

    def fill(self, person: Person, column: int, grade: str, maximum: str) -> None:
        if person.cells[column].strip().upper() == "EX":
            raise NoMatch(f"{person} is excused in Canvas")
        super().fill(person, column, grade, maximum)
