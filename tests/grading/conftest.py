import pytest

from qrlib.errors import InputError
from qrlib.grading.assignment import Assignment
from qrlib.grading.cells import cells_of
from qrlib.grading.execution import Limits
from qrlib.grading.sandbox import Sandbox
from qrlib.grading.scoring import Grader
from tests.grading.sample import write_master
from tests.warm_runner import warm_launcher


@pytest.fixture(scope="session")
def master(tmp_path_factory):
    return write_master(tmp_path_factory.mktemp("course") / "solutions" / "hw.ipynb")


@pytest.fixture(scope="session")
def warm(tmp_path_factory):
    modules = ["numpy.testing", "matplotlib.pyplot"]
    with warm_launcher(tmp_path_factory.mktemp("scratch"), modules) as launch:
        yield launch


@pytest.fixture
def confined():
    try:
        return Sandbox(Limits())
    except InputError as error:
        pytest.skip(f"The sandbox is not tested. {error}")


@pytest.fixture
def grade(master, warm):
    def grade(notebook, launch=warm, master=master, try_master=False, **limits):
        with Grader(Assignment.from_master(master), launch, Limits(**limits)) as grader:
            if try_master:
                grader.try_master()
            return grader.grade(cells_of(notebook))

    return grade
