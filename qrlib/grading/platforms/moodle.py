"""Moodle, as in its ``mod/assign``: ``downloader.php`` and ``gradingtable.php``.

A file lies in ``NAME_ID_assignsubmission_file``, or has that before its own name. In a
group assignment the name and the id are the group's, and nothing in them says so.
"""

import re
from pathlib import PurePosixPath

from qrlib.grading.platforms.base import (
    Download,
    Gradebook,
    NoMatch,
    Owner,
    Person,
    squeezed,
)

# Moodle turns the underscores of a name into spaces.
_PREFIX = re.compile(r"(?P<name>[^_]+)(_(?P<id>\d+))?(?=_assignsubmission_[a-z]+)")
_IDENTIFIER = re.compile(r"(?P<word>\D+)(?P<id>\d+)")


def owners(download: Download) -> dict[PurePosixPath, Owner]:
    """Return the owner of each file that has a name of Moodle's making."""
    found = {}
    for path in download.paths:
        if match := next(filter(None, map(_PREFIX.match, path.parts)), None):
            found[path] = Owner(match[0], match["id"] or "", match["name"])
    return found


class Export(Gradebook):
    """The offline grading worksheet. Its headings are translated, but not its order."""

    title = "Moodle"

    @staticmethod
    def is_header(names: list[str]) -> bool:
        return "identifier" in names and "status" in names

    def person(self, cells: list[str]) -> Person | None:
        place = self.header.index("identifier") if "identifier" in self.header else 0
        match = _IDENTIFIER.fullmatch(cells[place].strip())
        if not match:
            return None
        name = self.cell(cells, "full name") if "status" in self.header else cells[1]
        mail = next((cell.strip() for cell in cells[:6] if "@" in cell), "")
        logins = mail, mail.partition("@")[0], self.cell(cells, "id number")
        return Person(cells, match["id"], (name.strip(),), logins)

    def grade_columns(self) -> list[int]:
        if "grade" in self.header:
            return [self.header.index("grade")]
        return list(range(2, len(self.header) - 1))

    def maximum(self, column: int) -> str:
        named = "maximum grade" in self.header
        place = self.header.index("maximum grade") if named else column + 1
        return self.people[0].cells[place]

    def uploaded(self, column: int) -> list[int]:
        # The import needs "Last modified (grade)", which keeps its brackets abroad.
        return [
            place
            for place, name in enumerate(self.header)
            if place <= column + 1 or re.search(r"[(（]|identifier", name)
        ]

    def find(self, owner: Owner, file: str) -> list[Person]:
        # Where the headings are translated, the group may be in any early column.
        places = list(range(2, min(len(self.header), 8)))
        if "status" in self.header:
            places = [k for k, name in enumerate(self.header) if name == "group"]
        for place in places:
            members = [
                person
                for person in self.people
                if squeezed(person.cells[place]) == squeezed(owner.name) != ""
            ]
            groups = sorted({person.cells[place].strip() for person in members})
            if len(groups) > 1:
                raise NoMatch(f"it could be the group {' or '.join(groups)}")
            if members:
                return members
        return self.checked(owner, lambda person: self._agrees(person, owner.name))

    def _agrees(self, person: Person, name: str) -> bool:
        # Under blind marking each folder is called "Participant", as each row is.
        is_blind = squeezed(name + person.id) in map(squeezed, person.cells[:2])
        return is_blind or person.is_named_in(name)

    def fill(self, person: Person, column: int, grade: str, maximum: str) -> None:
        if self.cell(person.cells, "grade can be changed").casefold() == "no":
            raise NoMatch(f"the grade of {person} is locked in Moodle")
        super().fill(person, column, grade, maximum)
