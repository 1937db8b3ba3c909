"""CSV files that a spreadsheet opens without taking anyone's text for a formula."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from qrlib.errors import InputError

# A spreadsheet in a locale with decimal commas starts a cell after a semicolon too.
_CELL_START = r'((?:^|[;\t\r\n])[\s"]*)'
_FORMULA = r"(?=[=+\-@])"
_BOM = "\ufeff"

csv.field_size_limit(2**30)  # A platform's export may hold a student's whole essay.


@dataclass(frozen=True)
class Table:
    """A CSV file. Its rows are as long as its header, and go by a sheet's numbers."""

    header: list[str]
    rows: dict[int, list[str]]
    delimiter: str
    encoding: str


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    """Return a table as UTF-8, with the byte-order mark that Excel needs for accents.

    Examples
    --------
    >>> to_csv(["student", "score"], [{"student": "=1+1", "score": 2.0}]).split()[1]
    b"'=1+1,2"
    """
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(as_text, columns))
    writer.writerows([as_text(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode("utf-8-sig")


def as_text(value: object) -> str:
    """Return a cell's content, with an apostrophe before what looks like a formula."""
    if isinstance(value, int | float):
        return f"{value:g}"
    return re.sub(_CELL_START + _FORMULA, r"\1'", str(value or ""))


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Return what lies below the first row that `is_header` accepts in lower case."""
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        raise InputError(
            f'{path} is not UTF-8 text. Download it with commas, or save it as "CSV '
            'UTF-8".'
        ) from None
    encoding = "utf-8-sig" if text.startswith(_BOM) else "utf-8"
    for delimiter in sorted(",;\t", key=text.count, reverse=True):
        lines = io.StringIO(text.removeprefix(_BOM), newline="")
        rows = enumerate(csv.reader(lines, delimiter=delimiter, strict=True), start=1)
        header: list[str] = []
        try:
            header = next(
                (row for _, row in rows if len(row) > 1 and is_header(_lower(row))), []
            )
            if header:
                body = {n: row for n, row in rows if any(map(str.strip, row))}
                return Table(header, _even(path, header, body), delimiter, encoding)
        except csv.Error as error:
            if header:
                raise InputError(f"{path} is not a sound CSV file: {error}.") from None
    return None


def _lower(row: list[str]) -> list[str]:
    return [name.strip().casefold() for name in row]


def _even(
    path: Path, header: list[str], rows: dict[int, list[str]]
) -> dict[int, list[str]]:
    for number, row in rows.items():
        named = [*header, *[""] * len(row)]
        if any(v.strip() and not n.strip() for n, v in zip(named, row, strict=False)):
            raise InputError(f"Row {number} of {path} has a value under no heading.")
    return {n: (row + [""] * len(header))[: len(header)] for n, row in rows.items()}


def read_csv(path: Path, required: Sequence[str]) -> dict[int, dict[str, str]]:
    """Return the rows of one of our own sheets, with `as_text` undone."""
    table = read_table(path, lambda names: set(required) <= set(names))
    header = _lower(table.header) if table else []
    if not table or any(header.count(name) > 1 for name in header if name):
        raise InputError(
            f"The first row of {path} must name each of the columns "
            f"{', '.join(required)}, and no column twice."
        )
    return {
        number: {
            name: re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", value).strip()
            for name, value in zip(header, row, strict=True)
            if name
        }
        for number, row in table.rows.items()
    }
