"""Each format holds the table, and users' text stays text."""

import csv
import sys

import docx
import pytest
from bs4 import BeautifulSoup

import qrlib as qr
from tests.models.families import sample

MARKUP, FORMULA = "a_b & <i>", "=1+1"


@pytest.fixture(scope="module")
def table():
    data = sample().rename(columns={"x": MARKUP})
    table = qr.table(
        qr.rq(f"y ~ `{MARKUP}` + z + g", data, [0.3, 0.7]),
        ols=True,
        stars=True,
        labels={"z": FORMULA, "g[T.b]": FORMULA, "Intercept": "[a]\n--\x0b5% $"},
        names=[f"@{MARKUP}"],
        caption=f"+{MARKUP}",
    )
    table.notes.append(f"-{MARKUP}")
    return table


def test_html(table):
    page = BeautifulSoup(table._repr_html_(), "html.parser")
    assert page.find("i") is None
    assert page.text.count(MARKUP) == 4
    row = page.find("th", string=MARKUP).parent
    shown = zip(row("td"), row.find_next("tr")("td"), strict=True)
    assert [f"{a.text}\n{b.text}" for a, b in shown] == table.cells.loc[MARKUP].tolist()


def test_latex(table):
    text = table.to_latex(label="tab:a_b")
    assert text.count(r"a\_b \& \ensuremath{<}i\ensuremath{>}") == 4
    assert r"{[a] -{}- 5\% \$}" in text
    assert r"\label{tab:a_b}" in text
    assert text.isascii()
    with pytest.raises(qr.InputError, match="plain key"):
        table.to_latex(label="a}b")


def test_word(table, tmp_path):
    table.to_docx(tmp_path / "table.docx")
    document = docx.Document(tmp_path / "table.docx")
    rows = [[cell.text for cell in row.cells] for row in document.tables[0].rows]
    assert document.paragraphs[0].text.endswith(f"+{MARKUP}")
    assert rows[:2] == [["", *[f"@{MARKUP}"] * 3], ["", "OLS", "τ = 0.3", "τ = 0.7"]]
    assert [row[0] for row in rows[2::2]] == table.cells.index.tolist()
    shown = [f"{a}\n{b}".replace("−", "-") for a, b in zip(*rows[4:6], strict=True)]
    assert shown[1:] == table.cells.loc[MARKUP].tolist()
    assert [each.text for each in document.paragraphs[1:]] == table.notes


def test_csv_has_whole_numbers_and_no_formula(table, tmp_path):
    table.to_csv(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))
    numbers = table.to_frame().to_numpy().tolist()
    assert [[*map(float, row[2:])] for row in rows[3 : 3 + len(numbers)]] == numbers
    assert rows[0][2] == f"'@{MARKUP}"
    assert {f"'{FORMULA}", f"'+{MARKUP}", f"'-{MARKUP}"} <= {row[0] for row in rows}


def test_only_latex_and_word_need_the_extra(table, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "docx", None)
    monkeypatch.setitem(sys.modules, "pylatexenc.latexencode", None)
    path = tmp_path / "kept"
    path.write_text("before")
    for write in (table.to_latex, table.to_docx):
        with pytest.raises(ModuleNotFoundError, match="'tables' extra"):
            write(path)
    assert path.read_text() == "before"
    assert all("OLS" in text for text in (table.to_html(), table.to_csv()))


def test_a_missing_folder_is_named(table, tmp_path):
    with pytest.raises(qr.InputError, match="folder that exists"):
        table.to_html(tmp_path / "no" / "table.html")
