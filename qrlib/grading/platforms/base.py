"""What the platforms have in common: owners of files, and rows of a gradebook."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from qrlib.grading.sheets import Table

# Browsers may add .json or .txt to a notebook's name.
NOTEBOOK = re.compile(r"\.ipynb(\.json|\.txt)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Download:
    """The files that were collected for one assignment.

    Attributes
    ----------
    paths : list of path
    assignment, name : str
        The assignment's name, and that of the folder or zip.
    repositories : set of path
        The folders that hold a ``.git``.
    first_line : callable
        Returns the first line of a file.
    is_certain : bool
        Whether the user has named the platform.
    """

    paths: list[PurePosixPath]
    assignment: str = ""
    name: str = ""
    repositories: set[PurePosixPath] = field(default_factory=set)
    first_line: Callable[[PurePosixPath], str] = lambda _: ""
    is_certain: bool = False


@dataclass(frozen=True)
class Owner:
    """Whose a file is. `student` is "" for a file that the platform itself adds.

    `order` is higher for a later upload, where that is known.
    """

    student: str
    id: str = ""
    name: str = ""
    late: bool = False
    order: int = 0


@dataclass(frozen=True, eq=False)
class Person:
    """A student's row in a gradebook. `logins` are all else that is theirs alone."""

    cells: list[str]
    id: str
    names: tuple[str, ...] = ()
    logins: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.names[0]} ({self.id})" if any(self.names) else self.id

    def is_called(self, name: str) -> bool:
        """Return whether `name` is theirs, in any order, case and punctuation."""
        return any(
            squeezed(name) == squeezed(own) or words(name) == words(own)
            for own in self.names
            if squeezed(own)
        )

    def is_named_in(self, text: str) -> bool:
        """Return whether their name is in `text`, perhaps among other words."""
        among = set(words(text))
        whole = (set(words(own)) <= among for own in self.names if squeezed(own))
        return self.is_called(text) or any(whole)


class NoMatch(Exception):
    """A submission has no sure row in the gradebook. The message says why."""


class Gradebook:
    """A platform's export, to be filled in and uploaded again."""

    title = ""
    quotes_all = False

    def __init__(self, table: Table) -> None:
        self.table = table
        self.header = [name.strip().casefold() for name in table.header]
        rows = map(self.person, table.rows.values())
        self.people = [person for person in rows if person and person.id]

    @staticmethod
    def is_header(names: list[str]) -> bool:
        """Return whether a row, in lower case, is this platform's header."""
        raise NotImplementedError

    def person(self, cells: list[str]) -> Person | None:
        """Return the student in a row, if it holds one."""
        raise NotImplementedError

    def grade_columns(self) -> list[int]:
        """Return the columns that can take a grade."""
        raise NotImplementedError

    def maximum(self, column: int) -> str:
        """Return a column's highest grade as the export spells it, or ""."""
        raise NotImplementedError

    def uploaded(self, column: int) -> list[int]:
        """Return the columns to upload. Other grades stay out, as they may be stale."""
        raise NotImplementedError

    def find(self, owner: Owner, file: str) -> list[Person]:
        """Return the rows of a file that came from this platform."""
        raise NotImplementedError

    def fill(self, person: Person, column: int, grade: str, maximum: str) -> None:
        """Enter one grade, or raise `NoMatch` if the row must stay as it is."""
        person.cells[column] = grade

    @property
    def delimiter(self) -> str:
        """The delimiter that the platform's import reads."""
        return ","

    def cell(self, cells: list[str], name: str) -> str:
        """Return what a row has under a heading, or "" if there is no such column."""
        return cells[self.header.index(name)].strip() if name in self.header else ""

    def with_id(self, identifier: str) -> list[Person]:
        """Return the rows that have some id or login."""
        return [
            person
            for person in self.people
            if identifier.casefold() in map(str.casefold, (person.id, *person.logins))
        ]

    def find_by_name(self, student: str) -> list[Person]:
        """Return the one row whose name or login is a file's name."""
        return only(
            person
            for person in self.people
            if person.is_called(student)
            or squeezed(student) in {squeezed(n + person.id) for n in person.names if n}
            or student.casefold() in map(str.casefold, filter(None, person.logins))
        )

    def checked(self, owner: Owner, agrees: Callable[[Person], bool]) -> list[Person]:
        """Return the row with an owner's id, provided that the name agrees too."""
        people = [person for person in self.people if person.id == owner.id]
        if not people:
            raise NoMatch(f"no row has the id {owner.id}")
        if not agrees(only(people)[0]):
            raise NoMatch(
                f"its id is that of {people[0]}, but its name is {owner.name}"
            )
        return people


def upload_of(file: str) -> PurePosixPath:
    """Return the path that the platform made, without one inside a student's zip."""
    return PurePosixPath(re.sub(r"(?is)(?<=\.zip)/.*", "", file))


def only(people: Iterable[Person]) -> list[Person]:
    """Return a list of one person, or raise."""
    found = list(people)
    if len(found) > 1:
        raise NoMatch(f"it could be {' or '.join(map(str, found))}")
    if not found:
        raise NoMatch("no row has that name or login")
    return found


def full_names(first: str, last: str) -> tuple[str, ...]:
    """Return a name in both orders."""
    return f"{first} {last}".strip(), f"{last} {first}".strip()


def words(name: str) -> list[str]:
    """Return the words of a name in order, without case or punctuation."""
    return sorted(filter(None, map(squeezed, re.split(r"[\s,_-]+", name))))


def squeezed(name: str) -> str:
    """Return only the letters, marks and digits of a name, in lower case.

    Examples
    --------
    >>> squeezed("O'Neil, Zoë")
    'oneilzoë'
    """
    name = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in name if unicodedata.category(c)[0] in "LMN")
