"""Blackboard Learn.

A file is ``TITLE_USERNAME_attempt_TIME_name``. Each attempt also has a receipt,
``TITLE_USERNAME_attempt_TIME.txt``, whose first line is ``Name: Ann Lee (alee)``.
"""

import re
from itertools import takewhile
from pathlib import PurePosixPath

from qrlib.grading.platforms.base import (
    Download,
    Gradebook,
    NoMatch,
    Owner,
    Person,
    full_names,
    only,
    upload_of,
)

_FILE = re.compile(
    r"(?P<head>.+?_.+?)_(?P<word>[^\W\d_]+)_(?P<time>\d{4}(-\d\d){5})"
    r"((?P<receipt>\.txt)|_.+)"
)
_RECEIPT = re.compile(r"[^:]+: *(?P<name>.*) \((?P<user>[^()]+)\)")
_COLUMN = re.compile(r".*\|\s*\d+")
_MAXIMUM = re.compile(r"\[[^\[\]:]*: *([\d.,]+)[^\[]*$")


def owners(download: Download) -> dict[PurePosixPath, Owner]:
    """Return the owner of each file that has a name of Blackboard's making."""
    matches = {p: m for p in download.paths if (m := _FILE.fullmatch(p.name))}
    # The word "attempt" is translated. Another word counts if a receipt has it too.
    known = {"attempt", *(m["word"] for m in matches.values() if m["receipt"])}
    matches = {path: match for path, match in matches.items() if match["word"] in known}
    # Both the title and a username may hold underscores, so the receipt has to say
    # where one ends. Without it, the title is what all the files share.
    parts = zip(*(m["head"].split("_")[:-1] for m in matches.values()), strict=False)
    shared = takewhile(lambda column: len(set(column)) == 1, parts)
    title = "".join(f"{column[0]}_" for column in shared)
    people = {m["head"]: (m["head"].removeprefix(title), "") for m in matches.values()}
    for path, match in matches.items():
        stated = match["receipt"] and _RECEIPT.fullmatch(download.first_line(path))
        if stated and match["head"].endswith(f"_{stated['user']}"):
            people[match["head"]] = stated["user"], stated["name"]
    found = {}
    for path, match in matches.items():
        user, name = people[match["head"]]
        found[path] = Owner(user, user, name, order=int(match["time"].replace("-", "")))
    return found


class Export(Gradebook):
    """The Grade Center's download, with commas."""

    title = "Blackboard"
    quotes_all = True

    @staticmethod
    def is_header(names: list[str]) -> bool:
        return any(map(_COLUMN.fullmatch, names))

    def person(self, cells: list[str]) -> Person | None:
        # Translated headings keep the order.
        last, first, user = (
            self.cell(cells, name)
            if "username" in self.header
            else cells[place].strip()
            for place, name in enumerate(["last name", "first name", "username"])
        )
        logins = user, self.cell(cells, "student id")
        return Person(cells, user, full_names(first, last), logins)

    def grade_columns(self) -> list[int]:
        return [k for k, name in enumerate(self.header) if _COLUMN.fullmatch(name)]

    def maximum(self, column: int) -> str:
        match = _MAXIMUM.search(self.header[column])
        return match[1] if match else ""

    def uploaded(self, column: int) -> list[int]:
        return [*(k for k, name in enumerate(self.header) if "|" not in name), column]

    def find(self, owner: Owner, file: str) -> list[Person]:
        if owner.name:
            return self.checked(owner, lambda person: person.is_named_in(owner.name))
        match = _FILE.fullmatch(upload_of(file).name)
        is_theirs = match and match["head"].endswith(f"_{owner.id}")
        head = match["head"] if match and is_theirs else f"_{owner.id}"
        people = [person for person in self.people if head.endswith(f"_{person.id}")]
        if not people:
            raise NoMatch(f"no row has the username {owner.id}")
        return only(people)
