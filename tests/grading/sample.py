"""A small assignment for the tests, and ways to hand it in."""

import csv
import json

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from qrlib.grading.release import release_text

CENTRE = "def centre(x):\n    return sorted(x)[len(x) // 2]"
SPREAD = "def spread(x):\n    return max(x) - min(x)"
RIGHT = {"centre_answer": CENTRE, "spread_answer": SPREAD, "why": "It is robust."}


def cell(source, name, *, code=True, points=None, solution=False):
    made = (new_code_cell if code else new_markdown_cell)(source)
    made.metadata["nbgrader"] = {
        "schema_version": 3,
        "grade_id": name,
        "grade": points is not None,
        "solution": solution,
        "locked": not solution,
    } | ({} if points is None else {"points": points})
    return made


def answer(name, code):
    head, body = code.split("\n")
    source = f"{head}\n    ### BEGIN SOLUTION\n{body}\n    ### END SOLUTION"
    return cell(source, name, solution=True)


def check(name, points, visible, hidden):
    source = f"{visible}\n### BEGIN HIDDEN TESTS\n{hidden}\n### END HIDDEN TESTS"
    return cell(source, name, points=points)


def master_cells():
    return [
        new_markdown_cell("# Centre and spread\n\nFind the médian of a list."),
        cell("import numpy as np\nfrom qrlib.grading import expect_close", "setup"),
        answer("centre_answer", CENTRE),
        check(
            "centre",
            3,
            "expect_close(centre([1, 2, 9]), 2, 'The centre')",
            "for k in range(1, 3):\n    assert np.isclose(centre([k, 70, 31337]), 70)",
        ),
        new_markdown_cell("Now find its range."),
        answer("spread_answer", SPREAD),
        check(
            "spread",
            2,
            "expect_close(spread([1, 2, 9]), 8, 'The spread')",
            "expect_close(spread([5, 31337]), max(31332, 0), 'The other spread')",
        ),
        new_markdown_cell("Why prefer the median?"),
        cell("Outliers barely move it.", "why", code=False, points=4, solution=True),
    ]


def write_master(path, cells=None):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = new_notebook(cells=cells or master_cells())
    notebook.metadata["kernelspec"] = kernel
    for number, one in enumerate(notebook.cells):
        one.id = f"{path.stem}-{number}"
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    return path


def attempt(master, **sources):
    """Return the JSON of a right submission, with some cells rewritten by name."""
    notebook = json.loads(release_text(master))
    for one in notebook["cells"]:
        name = one["metadata"].get("nbgrader", {}).get("grade_id")
        one["source"] = (RIGHT | sources).get(name, one["source"])
    return notebook


def hand_in(path, notebook):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(notebook), encoding="utf-8")
    return path


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


IMPORTS = """
import numpy as np
import pandas as pd
import qrlib as qr
from qrlib.grading import expect, expect_close, forbid
"""


def one_question(path, solution, hidden, *, given="", between="pass"):
    """Write a master whose answer `f_answer` has a check `f`, worth one point."""
    source = f"### BEGIN SOLUTION\n{solution}\n### END SOLUTION"
    cells = [
        new_markdown_cell("# One question\n\nWrite what the check below asks for."),
        cell(IMPORTS + given, "given"),
        cell(source, "f_answer", solution=True),
        cell(between, "between"),
        check("f", 1, "pass", hidden),
    ]
    return write_master(path / "one.ipynb", cells)
