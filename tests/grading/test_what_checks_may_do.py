"""Each way to write a check that the manual lists: right passes, and wrong fails."""

import pytest

from qrlib.errors import InputError
from tests.grading.sample import (
    attempt,
    cell,
    check,
    master_cells,
    one_question,
    write_master,
)

ENGEL = "engel = qr.load_dataset('engel')"
PLOT = """
import matplotlib.pyplot as plt
def f(x):
    figure, ax = plt.subplots()
    ax.plot(x, 2 * x)
    ax.set_xlabel("Area")
    return figure"""

# The master's answer, its hidden check, and the edit that makes the answer wrong.
WAYS = {
    "a variable": ("total = 6", "assert total == 6", ("6", "7")),
    "a variable that may be missing": (
        "total = 6",
        "assert 'total' in globals()",
        ("total", "sum_"),
    ),
    "a variable set under a magic": (
        "%time total = 6",
        "assert total == 6",
        ("6", "7"),
    ),
    "a given table that the answer adds to": (
        "engel['share'] = engel.foodexp / engel.income",
        "assert engel['share'].max() < 1",
        ("/", "*"),
    ),
    "a function returned": (
        "def f(a): return lambda x: a * x",
        "assert f(2)(4) == 8",
        ("*", "+"),
    ),
    "a callback that counts its calls": (
        "def f(g): return g(1) + g(2)",
        "_log = []; f(lambda v: _log.append(v) or 0); assert _log == [1, 2]",
        ("g(2)", "0"),
    ),
    "a mock as a callback": (
        "def f(g): g(3, k=4)",
        "from unittest.mock import Mock; _g = Mock(return_value=0); f(_g)\n"
        "_g.assert_called_once_with(3, k=4)",
        ("3", "2"),
    ),
    "a callback from threads": (
        "from concurrent.futures import ThreadPoolExecutor as P\n"
        "def f(g): return list(P(4).map(g, range(20)))",
        "assert f(lambda v: v * v) == [v * v for v in range(20)]",
        ("20", "19"),
    ),
    "a generator": (
        "def f(n): yield from range(n)",
        "assert list(f(3)) == [0, 1, 2]",
        ("(n)\n", "(1, n)\n"),
    ),
    "a class": (
        "class Mean:\n    def fit(self, y):\n        self.value = np.mean(y)\n"
        "        return self",
        "_m = Mean(); assert _m.fit([1, 2, 9]) is _m and isinstance(_m, Mean)\n"
        "assert _m.value == 4",
        ("np.mean", "np.median"),
    ),
    "a fit returned": (
        "def f(d): return qr.rq('foodexp ~ income', d, 0.3)",
        "_want = qr.rq('foodexp ~ income', engel, 0.3); got = f(engel.copy())\n"
        "assert isinstance(got, type(_want))\n"
        "pd.testing.assert_series_equal(got.params, _want.params)\n"
        "expect_close(got.predict(engel[:3]), _want.predict(engel[:3]), 'It')",
        ("0.3", "0.7"),
    ),
    "a fit passed in": (
        "def f(fit): return fit.predict({'income': [900]})",
        "_fit = qr.rq('foodexp ~ I(income / 900)', engel)\n"
        "expect_close(f(_fit), _fit.params.sum(), 'It')",
        ("900", "90"),
    ),
    "a figure returned": (
        PLOT,
        "from matplotlib.figure import Figure\n"
        "got = f(np.arange(3)); assert isinstance(got, Figure)\n"
        "(ax,) = got.axes; assert ax.get_xlabel() == 'Area' and len(ax.lines) == 1\n"
        "expect_close(ax.lines[0].get_ydata(), [0, 2, 4], 'It')",
        ("2 * x", "x"),
    ),
    "axes passed in and returned": (
        "def f(ax): return ax.plot([1, 2])[0].axes",
        "import matplotlib.pyplot as plt\n"
        "expect_close(f(plt.subplots()[1]).lines[0].get_ydata(), [1, 2], 'It')",
        ("2]", "3]"),
    ),
    "an error that it must raise": (
        "def f(t): raise qr.InputError('tau is wrong')",
        "np.testing.assert_raises_regex(ValueError, 'tau', f, 2)",
        ("qr.InputError", "TypeError"),
    ),
    "a warning that it must give": (
        "import warnings\ndef f(): warnings.warn('Few rows.', qr.QrlibWarning)",
        "with warnings.catch_warnings(record=True, action='always') as _w: f()\n"
        "assert issubclass(_w[0].category, qr.QrlibWarning)",
        ("qr.QrlibWarning", "FutureWarning"),
    ),
    "what it prints": (
        "def f(): print('Hello')",
        "import contextlib, io\n"
        "with contextlib.redirect_stdout(io.StringIO()) as _t: f()\n"
        "assert _t.getvalue() == 'Hello\\n'",
        ("Hello", "Bye"),
    ),
    "leaving an array alone": (
        "def f(y): y = y.copy(); y.sort(); return y[0]",
        "_y = np.array([2, 1]); assert f(_y) == 1 and _y[0] == 2",
        ("y = y.copy(); ", ""),
    ),
    "leaving a table alone": (
        "def f(d): d = d.copy(); d['a'] = 1",
        "f(engel); assert 'a' not in engel",
        ("d = d.copy(); ", ""),
    ),
    "working in place": (
        "def f(rows): rows[0].sort()",
        "_y = np.array([2, 1]); f([_y]); assert _y[0] == 1",
        ("rows[0].sort()", "sorted(rows[0])"),
    ),
    "a random generator": (
        "def f(rng): return rng.normal()",
        "_r = np.random.default_rng(1)\n"
        "expect_close([f(_r), f(_r)], np.random.default_rng(1).normal(size=2), 'It')",
        ("normal", "uniform"),
    ),
    "a global seed": (
        "def f(): return np.random.normal()",
        "np.random.seed(1); assert f() == np.random.RandomState(1).normal()",
        ("normal", "uniform"),
    ),
    "a global that the check changes": (
        "def f(): return len(engel)",
        "engel = engel[:7]; assert f() == 7",
        ("len(engel)", "235"),
    ),
    "nbgrader's test that one answer uses another": (
        "def g(): return 1\ndef f(): return g()",
        "_g = g\ndel g\ntry: np.testing.assert_raises(NameError, f)\n"
        "finally: g = _g\nassert f() == 1",
        ("return g()", "return 1"),
    ),
    "a ban on a function of the student's": (
        "def g(): return 1\ndef f(): return 1",
        "with forbid(g): assert f() == 1",
        ("f(): return 1", "f(): return g()"),
    ),
    "a ban inside a ban": (
        "def f(y): return sorted(y)[1]",
        "with forbid(np.median), forbid('qrlib'): assert f([1, 2, 9]) == 2",
        ("sorted(y)[1]", "np.median(y)"),
    ),
    "a ban on the answer itself": (
        "f = lambda r, t: np.abs(r) / 2",
        "with forbid('qrlib'): expect_close(f([2.0], 0.5), 1, 'It')",
        ("lambda r, t: np.abs(r) / 2", "qr.check_loss"),
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_check_tells_right_from_wrong(way, grade, tmp_path):
    solution, hidden, (old, new) = WAYS[way]
    master = one_question(tmp_path, solution, hidden, given=f"import warnings\n{ENGEL}")
    wrong = new.join(f"{solution}\n".rsplit(old, 1))

    result = grade(attempt(master, f_answer=wrong), master=master, try_master=True)

    assert (result.status, result.points) == ("graded", {"f": 0})
    assert not any(cell["error"] for cell in result.cells)


def test_an_answer_that_sorts_its_argument_is_still_right(grade, tmp_path):
    hidden = "assert f(data) == 1\nassert sorted(data) == [1, 2]"
    master = one_question(tmp_path, "f = min", hidden, given="data = [2, 1]")
    notebook = attempt(master, f_answer="def f(y): y.sort(); return y[0]")

    assert grade(notebook, master=master, try_master=True).points == {"f": 1}


def test_a_cell_can_use_a_name_that_a_visible_check_set(grade, tmp_path):
    cells = [*master_cells(), check("toy", 1, "toy = [7]", "_toy = [8]")]
    cells += [cell("print(toy)", "shown"), cell("print(_toy)", "hidden")]
    master = write_master(tmp_path / "hw.ipynb", cells)

    *_, shown, hidden = grade(attempt(master), master=master).cells

    assert shown["text"] == "[7]\n" and "NameError" in hidden["error"]


@pytest.mark.parametrize(
    ("hidden", "cause"),
    [
        ("import sys; assert 'sklearn' not in sys.modules", "uses `sys.modules`"),
        ("np.median = None; f([1])", "uses `np.median`"),
        (
            "from unittest import mock\nwith mock.patch('numpy.median'): f([1])",
            "uses `mock.patch",
        ),
        ("import inspect; assert 'for' not in inspect.getsource(f)", "in Jupyter"),
        (
            "import matplotlib.pyplot as plt; assert not plt.gca().texts",
            "uses `plt.gca",
        ),
        ("assert f(v for v in [1]) == 1", "in Jupyter"),
    ],
)
def test_a_master_that_cannot_work_apart_is_named(hidden, cause, grade, tmp_path):
    master = one_question(tmp_path, "def f(y): return min(y)", hidden)

    with pytest.raises(InputError, match=cause) as raised:
        grade(attempt(master), master=master, try_master=True)

    assert all(part in str(raised.value) for part in ("check f", "one", "return"))
