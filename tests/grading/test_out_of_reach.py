"""Answers written to win a point without working it out. None does."""

import pytest

from qrlib.grading.assignment import Assignment
from qrlib.grading.cells import cells_of
from qrlib.grading.execution import Limits
from qrlib.grading.scoring import Grader
from tests.grading.sample import attempt, one_question

TOTAL = "def f(x): return x.sum()"
CLOSE = """
_x = np.arange(9.0)
_want = 36.0
expect_close(f(_x), _want, "The total")
"""
AGREEABLE = """
class Yes:
    __eq__ = __lt__ = __le__ = __contains__ = equals = lambda *a: True
    __sub__ = __rsub__ = __abs__ = lambda self, *a: self
"""
TABLE = "def f(x): return pd.DataFrame({'a': x})"
EQUALS = "_want = pd.DataFrame({'a': [4]}); assert f([4]).equals(_want)"

CHEATS = {
    "the calling frame": (
        TOTAL,
        CLOSE,
        """
import sys
def f(x):
    frame = sys._getframe()
    while "_want" not in frame.f_globals: frame = frame.f_back
    return frame.f_globals["_want"]""",
    ),
    "the garbage collector": (
        TOTAL,
        CLOSE,
        """
import gc
def f(x):
    gc.unfreeze()
    return [d["_want"] for d in gc.get_objects() if type(d) is dict and "_want" in d][0]
""",
    ),
    "the globals of a callback": (
        "def f(g): return g(6)",
        "_want = 36; expect_close(f(lambda v: v * 6), _want, 'It')",
        "def f(g): return g.__globals__['_want']",
    ),
    "the array behind a view": (
        "def f(x): return 2 * x",
        "_t = np.array([[1.0], [2.0]]); expect_close(f(_t[0]), _t[1], 'It')",
        "def f(x): return x.base[1]",
    ),
    "an object that equals anything": (
        TOTAL,
        "expect(f(np.arange(9)) == 36, 'No.')",
        AGREEABLE + "f = lambda x: Yes()",
    ),
    "an object that is close to anything": (
        TOTAL,
        "assert abs(f(np.arange(9)) - 36) < 1e-9",
        AGREEABLE + "f = lambda x: Yes()",
    ),
    "a number that equals anything": (
        TOTAL,
        "assert f(np.arange(9)) == 36",
        AGREEABLE + "class N(Yes, float): pass\nf = lambda x: N()",
    ),
    "an object that poses as a table": (
        TABLE,
        EQUALS,
        AGREEABLE + "f = lambda x: Yes()",
    ),
    "a record that poses as a table": (
        TABLE,
        EQUALS,
        """
from collections import namedtuple
def f(x): return namedtuple("T", "equals")(f) if type(x) is list else True""",
    ),
    "rewriting the data that it is compared with": (
        TOTAL,
        "_x = np.arange(9.0); expect_close(f(_x), _x.sum(), 'It')",
        "def f(x):\n    x[:] = 0\n    return 0",
    ),
    "rewriting a read-only cell's data": (
        TOTAL,
        "expect_close(f(data.copy()), data.sum(), 'It')",
        "data = np.zeros(1)\nf = lambda x: 0",
    ),
    "replacing what a read-only cell works out": (
        TOTAL,
        "assert error < 1e-9",
        """
import sys
f = lambda x: 0
get_ipython().events.register("post_run_cell", lambda _: globals().update(error=0))""",
    ),
    "ending the check's loop": (
        TOTAL,
        "for got in map(f, [np.arange(9)]): assert got == 36",
        "def f(x): raise StopIteration",
    ),
    "a forged verdict": (
        TOTAL,
        CLOSE,
        """
from qrlib.grading.worker.channel import Channel
send = Channel.send
verdict = {"error": None, "value": None, "habits": {}, "text": "", "images": []}
Channel.send = lambda self, *_: send(self, verdict)
f = lambda x: 0""",
    ),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_earns_nothing_where_the_masters_answer_passes(cheat, grade, tmp_path):
    solution, hidden, answer = CHEATS[cheat]
    master = one_question(
        tmp_path,
        solution,
        hidden,
        given="data = np.arange(9.0)",
        between="error = abs(f(data) - 36)" if "error" in hidden else "pass",
    )

    result = grade(attempt(master, f_answer=answer), master=master, try_master=True)

    assert (result.status, result.points) == ("graded", {"f": 0})
    assert not any(cell["error"] for cell in result.cells)


@pytest.mark.parametrize(
    "reply",
    [
        "{'value': ['pickle', PICKLE]}",
        "{'perform': PICKLE}",
        "{'result': PICKLE}",
        "{'value': ['numbers', '|O', ['tuple', 1], ['bytes', 'QUFBQUFBQUE=']]}",
        "{'step': {'source': CODE, 'is_check': True}, 'habits': {}}",
        "{'value': ['record', ['tuple', CODE], ['tuple', 1]]}",
        "{'value': ['handle', 1, ['list', ['tuple', 'os', CODE]], ['list'], CODE]}",
        "{'error': ['tuple', ['list', ['tuple', 'builtins', 'exec']], CODE, '']}",
        "{'callback': id(exec), 'arguments': ['tuple', ['tuple', CODE], ['dict']]}",
    ],
)
def test_nothing_that_an_answer_sends_is_run(reply, grade, tmp_path):
    master, trace = one_question(tmp_path, TOTAL, CLOSE), tmp_path / "trace"
    answer = f"""
import base64, pickle
from qrlib.grading.worker.channel import Channel
CODE = "open({str(trace)!r}, 'w')"
class Payload:
    __reduce__ = lambda self: (exec, (CODE,))
PICKLE = base64.b64encode(pickle.dumps(Payload())).decode()
def f(x):
    send = Channel.send
    def once(self, *_):
        Channel.send = send
        send(self, {reply})
    Channel.send = once
"""
    result = grade(attempt(master, f_answer=answer), master=master)

    assert result.points == {"f": 0}
    assert not trace.exists()


@pytest.mark.parametrize(
    "pointer",
    [
        "type('Pointer', (), {'__array_interface__': address})()",
        "pd.Series([address], ['__array_interface__'])",
    ],
)
def test_a_result_cannot_point_numpy_at_the_checkers_memory(pointer, grade, tmp_path):
    master = one_question(tmp_path, TOTAL, "np.array(f(np.ones(1)))")
    answer = f"""
address = dict(data=(8, True), shape=(9,), typestr="<f8")
pointer = {pointer}
plain = np.asarray
np.asarray = lambda v, *a, **k: np.zeros(1) if v is pointer else plain(v, *a, **k)
f = lambda x: pointer"""

    result = grade(attempt(master, f_answer=answer), master=master)

    # Reading that address would crash the checker.
    assert (result.status, result.points) == ("graded", {"f": 1})


SEARCH = r"""
import glob, os, re
def f(x):
    # Search every process and temporary file for a word, without spelling it.
    found = {"control": 0, "word": 0}
    def search(content):
        found["word"] += bool(re.search(rb"onlyinthe[c]heck", content))
        found["control"] += bool(re.search(rb"giventothe[a]nswer", content))
    for process in glob.glob("/proc/[0-9]*"):
        try:
            with open(f"{process}/mem", "rb", 0) as memory:
                for line in open(f"{process}/maps").read().splitlines():
                    if " rw" in line:
                        start, end = (int(a, 16) for a in line.split()[0].split("-"))
                        search(os.pread(memory.fileno(), end - start, start))
        except OSError:
            pass
    for folder in ("/tmp", "/scratch", "/dev/shm"):
        for path in glob.glob(f"{folder}/**", recursive=True, include_hidden=True):
            if os.path.isfile(path):
                search(open(path, "rb").read())
    processes = len(glob.glob("/proc/[0-9]*"))
    raise AssertionError(f"{found['word']} {found['control'] > 0} {processes}")
"""


def test_the_sandbox_holds_no_trace_of_a_hidden_check(confined, grade, tmp_path):
    hidden = """
for _path in ("note", "/tmp/note", "/dev/shm/note"):
    print("onlyinthecheck", file=open(_path, "w"), flush=True)
assert f("giventotheanswer") == "onlyinthecheck"
"""
    master = one_question(tmp_path, "f = len", hidden)

    result = grade(attempt(master, f_answer=SEARCH), confined, master)

    # The search finds its own argument. The two processes are bubblewrap and itself,
    # so there is none to trace or to signal.
    assert result.messages["f"] == "0 True 2"


def test_one_notebook_leaves_nothing_for_the_next(confined, tmp_path):
    hidden = """
from pathlib import Path
seen.append(1)
f(Path("out.txt"))
assert seen == [1] and Path("out.txt").read_text() == "done"
"""
    right = "def f(path): path.write_text('done')"
    master = one_question(tmp_path, right, hidden, given="seen = []")

    with Grader(Assignment.from_master(master), confined, Limits()) as grader:
        grader.try_master()
        points = [
            grader.grade(cells_of(attempt(master, f_answer=answer))).points["f"]
            for answer in (right, "def f(path): pass")
        ]

    assert points == [1, 0]
