"""The page that a student gets."""

import base64
import io
import re
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from PIL import Image

from qrlib.grading.assignment import Assignment
from qrlib.grading.rendering import Renderer
from tests.grading.sample import attempt, hand_in, master_cells, read_rows, write_master


def png(colour):
    content = io.BytesIO()
    Image.new("RGB", (4, 4), colour).save(content, "png")
    return base64.b64encode(content.getvalue()).decode()


def with_picture(master, colour):
    notebook = attempt(master, why="Before ![my plot](attachment:a%20(1).png) after.")
    notebook["cells"][-1]["attachments"] = {"a (1).png": {"image/png": png(colour)}}
    return notebook


def page_of(course, **where):
    path = course.out / course.grade(**where)["ann"]["feedback"]
    return BeautifulSoup(path.read_bytes(), "html.parser")


def test_maths_is_typeset_in_questions_answers_and_comments(course, tmp_path):
    cells = master_cells()
    cells[-2].source = r"Why is $a_1 * b_2$ **not** $$\frac{c}{d}$$ or `$e$`?"
    master = write_master(tmp_path / "hw.ipynb", cells)
    hand_in(course.inbox / "ann.ipynb", attempt(master, why=r"As $\tau < 1$, **yes**."))
    course.grade(master=master)
    course.mark(comment="Try $x^2$.")

    page = page_of(course, master=master)

    shown = [formula.get_text() for formula in page.select("math")]
    assert shown == ["x2", "a1*b2", "cd", "τ<1", "x2"]
    assert page.select("math[display=block] mfrac") and page.code.get_text() == "$e$"
    assert "**yes**" in page.select_one(".answer").get_text()
    assert not page.select("script, link, [href]")


def test_a_picture_pasted_in_jupyter_or_colab_is_shown(course, master):
    notebook = with_picture(master, "red")
    colab = f"![b](data:image/png;base64,{png('blue')}) My words."
    notebook["cells"].append({"cell_type": "markdown", "source": colab})
    hand_in(course.inbox / "ann.ipynb", notebook)

    page = page_of(course)

    pictures = [picture["src"].partition(",")[2] for picture in page.select("img")]
    assert pictures == [png("red"), png("blue")]
    assert "base64" not in page.get_text() and "My words." in page.get_text()
    pointer = "[picture: see the feedback page]"
    answer = read_rows(course.out / "marks.csv")[0]["answer"]
    assert answer == f"Before {pointer} after. {pointer} My words."


def test_another_picture_is_another_answer(course, master):
    hand_in(course.inbox / "ann.ipynb", with_picture(master, "red"))
    course.grade()
    course.mark(points="4")
    hand_in(course.inbox / "ann.ipynb", with_picture(master, "blue"))

    assert "has changed" in course.grade()["ann"]["notes"]


def test_an_overruled_check_is_said_to_be(course, master):
    hand_in(course.inbox / "ann.ipynb", attempt(master, centre_answer="centre = len"))
    assert "overruled the" not in page_of(course).get_text()
    course.add_marks({"student": "ann", "question": "centre", "points": "2.5"})

    row = page_of(course).select_one("tbody tr").get_text(" ", strip=True)

    assert re.search("2.5 of 3 .*overruled.* gave 0 of 3.* should be 2, but is 3", row)


@pytest.mark.parametrize(
    "text",
    [
        r"$\text{</math><script>alert(1)</script>}$",
        r"$\text{&lt;script&gt;alert(1)&lt;/script&gt;}$",
        r"$\href{javascript:alert(1)}{x} \color{red;position:fixed}{y} \style{a:b}{z}$",
        r'$\hspace{1em" onclick="alert(1)} \includegraphics{https://example.org/a}$',
        r"$\newcommand{\a}{\a\a}\a$ $\def\a{\a\a}\a$ $\frac{$ $" + "{" * 1900 + "$",
        '![" onerror="x](attachment:a) <img src="https://example.org/a" onerror="x">',
        "![a](https://example.org/a.png) [a](javascript:x) <b>bold</b>",
        "![a](data:text/html;base64,AAAA) ![a](attachment:bad)",
    ],
)
def test_a_students_text_stays_text(text):
    pictures = {"a": "data:image/png;base64,AAAA", "bad": "https://example.org/a"}

    page = BeautifulSoup(Renderer().typed(text, pictures), "html.parser")

    for element in page.find_all():
        assert element.name == "img" or element.name.startswith("m")
        assert not {"href", "style", "onerror", "onclick"} & set(element.attrs)
        assert element.get("src", "data:image/").startswith("data:image/")


@pytest.mark.parametrize(
    ("text", "formulas"),
    [
        ("It costs $5, or $10 with tax.", 0),
        (r"From \$5 to \$6, and US$ 7 or US$ 8.", 0),
        (r"$ \hat\beta $ and $\arg\min$ and \(a\) and \[b\]", 4),
        (r"$$\begin{aligned} a &= b \\ c &= d \end{aligned}$$", 1),
        (r"\begin{align} \left(a\right) &\le b \end{align}", 1),
    ],
)
def test_maths_is_told_from_money(text, formulas):
    page = Renderer().typed(text)

    assert page.count("<math") == formulas
    assert "\\" not in page


def test_all_the_maths_of_the_courses_assignments_is_typeset():
    for path in (Path(__file__).parents[2] / "solutions").glob("*.ipynb"):
        text = [
            c.source for c in Assignment.from_master(path).released if not c.is_code
        ]
        page = BeautifulSoup(Renderer().markdown("\n\n".join(text)), "html.parser")

        assert not re.findall(r".{,20}\\[a-z]+|\$\w+\$", page.get_text()), path.name
