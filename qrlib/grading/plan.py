"""Divide a master between the student's process and the checker.

Each global name belongs to the cell that last set it. What a read-only cell or a check
sets, the checker computes for itself, so no student can change it. What any other
cell sets is the student's, and the checker asks for it.
"""

import ast
import builtins
from dataclasses import dataclass

from qrlib.grading.cells import Cell, Role
from qrlib.grading.names import Names, names_in, root


@dataclass(frozen=True)
class Step:
    """A cell that the checker runs.

    Attributes
    ----------
    source : str
    is_check : bool
    theirs : list of str
        The names to fetch from the student first.
    unknown : list of str
        Names that no cell is seen to set, to fetch if the checker lacks them.
    shared : list of str
        The globals of the master's answers. A check that sets or deletes one does so
        for the student too.
    """

    source: str
    is_check: bool
    theirs: list[str]
    unknown: list[str]
    shared: list[str]


class Plan:
    """The checker's steps, by the master's cell, and the imports that come first.

    Examples
    --------
    >>> given = Cell("data = [1, 2]", role=Role.GIVEN)
    >>> answer = Cell("def f(x): return sum(x)", role=Role.ANSWER)
    >>> check = Cell("assert f(data) == 3", role=Role.CHECK)
    >>> Plan([given, answer, check]).steps[check].theirs
    ['f']
    """

    def __init__(self, master: list[Cell]) -> None:
        self.names = {cell: names_in(cell.source) for cell in master if cell.is_code}
        self.imports: list[str] = []
        self.modules: set[str] = set()
        for cell, names in self.names.items():
            if cell.role in (Role.GIVEN, Role.FREE):
                self.imports += names.imports
                self.modules |= names.imported
        self.steps = self._needed(*self._divide())

    def _divide(self) -> tuple[dict[Cell, Step], set[Cell]]:
        """Return a step for each locked cell, and the cells that rest on an answer."""
        steps, use_answers = {}, set()
        theirs: set[str] = set()
        derived: set[str] = set()  # Ours, but computed from an answer.
        called: set[str] = set()  # What the checker's own functions may look up.
        shared: set[str] = set()
        ours = {*dir(builtins), *self.modules}
        for cell, names in self.names.items():
            if cell.role not in (Role.GIVEN, Role.CHECK):
                theirs |= names.bound | (names.changed | names.imported) - self.modules
                shared |= names.read_later if cell.is_answer else set()
                continue
            called |= names.read_later
            own = names.bound | names.imported
            ours |= own
            wanted = names.read | called | names.bound & shared
            steps[cell] = Step(
                cell.source,
                cell.role is Role.CHECK,
                sorted((wanted | names.spelt) & theirs),
                sorted(wanted - theirs - ours),
                sorted(shared),
            )
            if cell.role is Role.GIVEN and names.read & (theirs | derived):
                use_answers.add(cell)
                derived |= (own | names.changed) - self.modules
            else:
                derived -= own
            theirs -= own
        return steps, use_answers

    def _needed(
        self, steps: dict[Cell, Step], use_answers: set[Cell]
    ) -> dict[Cell, Step]:
        """Leave out the cells that only show the student what their answers give."""
        needed: dict[Cell, Step] = {}
        read: set[str] = set()
        for cell in reversed(steps):
            names = self.names[cell]
            sets = (names.bound | names.changed | names.imported) - self.modules
            if cell.role is Role.CHECK or (
                sets & read if cell in use_answers else needed
            ):
                needed[cell] = steps[cell]
                read |= names.read
        return needed

    def blind_spots(self) -> dict[str, str]:
        """Return, by check, code that means to reach into the student's Python.

        It would reach the checker's instead, and so might pass any answer.
        """
        found = {}
        modules = set(self.modules)
        for cell, names in self.names.items():
            modules |= names.imported if cell.role is Role.CHECK else set()
            if cell.role is Role.CHECK and (code := _blind_spot(names, modules)):
                found[cell.name] = code
        return found


def _blind_spot(names: Names, modules: set[str]) -> str:
    for node in ast.walk(names.tree):
        match node:
            case (
                ast.Attribute(ast.Name("sys"), "modules" | "settrace" | "setprofile")
                | ast.Name("In" | "Out" | "_ih", ast.Load())
                | ast.Attribute(_, "history_manager" | "get_fignums")
            ):
                return ast.unparse(node)
            case ast.Attribute(_, "gca" | "gcf") if root(node) in modules:
                return ast.unparse(node)
            case ast.Attribute(ctx=ast.Store() | ast.Del()) if root(node) in modules:
                return ast.unparse(node)
            case ast.Call(ast.Name("setattr" | "delattr"), [target, *_]):
                if root(target) in modules:
                    return ast.unparse(node)
            case ast.Call(function, [target, *_]):
                is_patch = "patch" in ast.unparse(function).split(".")
                if is_patch and not ast.unparse(target).startswith("'__main__."):
                    return ast.unparse(node)
    return ""
