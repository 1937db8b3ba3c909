"""D2L Brightspace.

A file lies in ``USER-FOLDER - Ann Lee - Oct 5, 2025 1130 PM``, or has that before its
own name. The gradebook lacks that number, so rows are found by name, or by a username
or student number where the institution adds one to the name.
"""

import calendar
import re
from pathlib import PurePosixPath

from qrlib.grading.platforms.base import (
    Download,
    Gradebook,
    NoMatch,
    Owner,
    Person,
    full_names,
    only,
)

_DATE = (
    r"(\w+\.? \d\d?|\d\d?\.? \w+\.?),? \d{4}|\d{4}-\d\d-\d\d|\d\d?[-_.]\d\d?[-_.]\d{4}"
)
_TIME = r"(?P<hour>\d\d?)[_.:h ]?(?P<minute>\d\d)(?!\d)\s?(?P<half>[AaPp](?=\.?[Mm]))?"
_PREFIX = re.compile(rf"(?P<id>\d+)-\d+ - (?P<name>.+?) ?- (?P<date>{_DATE}),? {_TIME}")
_MONTHS = [month.lower() for month in calendar.month_abbr]
_COLUMN = re.compile(r".* points grade( <.*>)?")
_KEYS = ("orgdefinedid", "username")
_LAST = "end-of-line indicator"


def owners(download: Download) -> dict[PurePosixPath, Owner]:
    """Return the owner of each file that has a name of Brightspace's making."""
    found, folders = {}, set()
    for path in download.paths:
        for depth, part in enumerate(path.parts):
            if match := _PREFIX.match(part):
                name, user = match["name"].strip(), match["id"]
                found[path] = Owner(f"{name}_{user}", user, name, order=_order(match))
                folders.add(PurePosixPath(*path.parts[:depth]))
                break
    return found | {folder / "index.html": Owner("") for folder in folders}


def _order(match: re.Match[str]) -> int:
    """Return the time as one number, or 0 if the month is not plain."""
    numbers = list(map(int, re.findall(r"\d+", match["date"])))
    month = re.sub(r"[\W\d_]", "", match["date"])[:3].lower()
    if month and month in _MONTHS:
        numbers = [numbers[1], _MONTHS.index(month), numbers[0]]
    elif len(numbers) < 3 or numbers[0] < 1000:
        return 0
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] in "Pp")
    return int("".join(f"{n:02}" for n in [*numbers, hour, int(match["minute"])]))


class Export(Gradebook):
    """Grades, Enter Grades, Export, with points and both names."""

    title = "Brightspace"

    @staticmethod
    def is_header(names: list[str]) -> bool:
        return _LAST in names

    def person(self, cells: list[str]) -> Person | None:
        # The "#" keeps a spreadsheet from dropping leading zeros.
        number, user = (self.cell(cells, key).removeprefix("#") for key in _KEYS)
        names = full_names(
            self.cell(cells, "first name"), self.cell(cells, "last name")
        )
        return Person(cells, user or number, names, (number, user))

    def grade_columns(self) -> list[int]:
        return [k for k, name in enumerate(self.header) if _COLUMN.fullmatch(name)]

    def maximum(self, column: int) -> str:
        match = re.search(r"maxpoints:([\d.,]+)", self.header[column])
        return match[1] if match else ""

    def uploaded(self, column: int) -> list[int]:
        keys = [self.header.index(key) for key in _KEYS if key in self.header]
        return [*keys, column, self.header.index(_LAST)]

    def find(self, owner: Owner, file: str) -> list[Person]:
        parts = set(re.split(r"[\s,()]+", owner.name.casefold())) - {""}
        with_login = [
            person
            for person in self.people
            if (parts - set(person.names[0].casefold().split()))
            & set(map(str.casefold, person.logins))
            and (person.is_named_in(owner.name) or not any(person.names))
        ]
        if not with_login and not any(any(person.names) for person in self.people):
            raise NoMatch(
                "the export has no names. Export First Name and Last Name too"
            )
        return only(with_login or (p for p in self.people if p.is_called(owner.name)))
