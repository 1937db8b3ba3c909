"""Which of a notebook's global names a cell reads and sets, from its source alone."""

import ast
import symtable
from collections.abc import Iterator
from dataclasses import dataclass, field

from IPython.core.inputtransformer2 import TransformerManager

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_COMPREHENSIONS = ("genexpr", "listcomp", "setcomp", "dictcomp")


@dataclass(frozen=True)
class Names:
    """The global names in one cell.

    Attributes
    ----------
    read : set of str
        Those that it looks up.
    spelt : set of str
        Its strings, one of which may be a name, as in ``"f" in globals()``.
    read_later : set of str
        Those that its functions look up when they are called.
    bound : set of str
        Those that it assigns, defines or deletes.
    changed : set of str
        Those whose value it seems to change in place.
    imported : set of str
    imports : list of str
        Its import statements, but for those inside a block.
    """

    tree: ast.Module
    read: set[str] = field(default_factory=set)
    spelt: set[str] = field(default_factory=set)
    read_later: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    imports: list[str] = field(default_factory=list)


def names_in(source: str) -> Names:
    r"""Return the names in a cell; none if it is not Python.

    Examples
    --------
    >>> names = names_in("def f(x): return x + shift\ntable['a'] = f(1)")
    >>> names.read_later, names.bound, names.changed
    ({'shift'}, {'f'}, {'table'})
    """
    try:
        code = TransformerManager().transform_cell(source)
        names = Names(ast.parse(code))
        _add_reads(symtable.symtable(code, "<cell>", "exec"), names, later=False)
    except (SyntaxError, ValueError):
        return Names(ast.Module([], []))
    body = names.tree.body
    for node in _outside_functions(names.tree):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                names.bound.add(name)
            case ast.AugAssign(target=ast.Name(name)):
                names.read.add(name)
            case ast.Constant(str(text)):
                names.spelt.update([text, text.removeprefix("__main__.")])
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                names.changed.add(root(node))
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                names.changed.add(root(node))
            case ast.Expr(ast.Call(ast.Attribute() as method, _, keywords)):
                # A method called for its effect, not to show its result.
                if node is not body[-1] or any(k.arg == "inplace" for k in keywords):
                    names.changed.add(root(method))
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                names.imported.update(a.asname or a.name.split(".")[0] for a in aliases)
                names.imports.extend([ast.unparse(node)] if node in body else [])
            case _ if isinstance(node, _DEFINITIONS):
                names.bound.add(node.name)
    names.changed.discard("")
    return names


def root(node: ast.AST) -> str:
    """Return the ``a`` of ``a.b[0].c``, or "" if it does not start with a name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _add_reads(table: symtable.SymbolTable, names: Names, later: bool) -> None:
    is_top = table.get_type() == "module"
    for symbol in table.get_symbols():
        if symbol.is_referenced() and (is_top or symbol.is_global()):
            names.read.add(symbol.get_name())
            names.read_later.update([symbol.get_name()] if later else [])
        if not is_top and symbol.is_declared_global() and symbol.is_assigned():
            names.bound.add(symbol.get_name())
    for inner in table.get_children():
        _add_reads(inner, names, later or inner.get_name() not in _COMPREHENSIONS)


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _DEFINITIONS | ast.Lambda | ast.comprehension):
            yield from _outside_functions(child)
