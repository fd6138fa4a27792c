"""A shader under construction: indented lines, scopes that remember what they computed, and index arithmetic."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from mlgraph.compiler.wgsl import library
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import dims
from mlgraph.ir.dims import Atom, Condition, Dim, Expr, Truth
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Scalar
from mlgraph.shader_compilers import ShaderCompiler

# A u32 that is 0, which no driver can tell: the top bit of the number of a launch's first workgroup.
HIDDEN_ZERO = "(p.first >> 31u)"
# On Metal each is an argument of the kernel, and it has places for no more.
_MAX_WORKGROUP_VARIABLES = 31
_WORKGROUP_ARRAY = re.compile(r"var<workgroup> (\w+): (array<.*>);\n?")
_FLOOR_DIVISION = """\
fn floor_div(a: u32, b: u32) -> u32 {
    return select(a / b, ~(~a / b), bitcast<i32>(a) < 0);
}"""


class Shader:
    """Indices are u32, and wrap where they are negative. Sizes that are not plain integers come in the uniform `p`."""

    def __init__(self, compiler: ShaderCompiler, rolls_loops: bool = False) -> None:
        self.compiler = compiler
        # A driver cannot unroll a loop whose count it does not see.
        self._hides_counts = rolls_loops or compiler.simulates_loops
        # The words of the uniform after the first, which is the dispatch's first workgroup.
        self.parameters: dict[Dim, str] = {0: "zero"} if compiler.has_fast_maths else {}
        self.directives = ""
        self.declarations: list[str] = []
        self._lines: list[str] = []
        self._depth = 0
        self._counts: collections.Counter[str] = collections.Counter()
        # What the enclosing scopes have computed. An entry never changes, and goes with the block that made it.
        self.known: dict[Hashable, Any] = {}

    def source(self, bindings: Iterable[str]) -> str:
        fields = ", ".join(f"{name}: u32" for name in ("first", *self.parameters.values()))
        uniform = f"struct Parameters {{ {fields} }}\n@group(0) @binding(0) var<uniform> p: Parameters;"
        declarations, body = _gathered("\n".join(self.declarations), "\n".join(self._lines))
        maths = library.definitions(f"{declarations} {body}", self.compiler).strip()
        helpers = [maths, _FLOOR_DIVISION if "floor_div(" in body else ""]
        return "\n\n".join(filter(None, [self.directives, uniform, *bindings, declarations, *helpers, body]))

    # Statements

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        if header.startswith("else"):
            header = f"{self._lines.pop().strip()} {header}"
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        outside = len(self.known)
        yield
        while len(self.known) > outside:
            self.known.popitem()
        self._depth -= 1
        self.line("}")

    def only_if(self, *truths: Truth) -> contextlib.AbstractContextManager[None]:
        """A block that runs if all the conditions hold."""
        remaining = [truth for truth in truths if truth is not True]
        return self.block(f"if {self.condition(*remaining)}") if remaining else contextlib.nullcontext()

    def first_of(self, truths: Sequence[Truth]) -> Iterator[int]:
        """Gives the position of each truth inside a block that runs if it is the first to hold. One must hold."""
        last = next((k for k, truth in enumerate(truths) if truth is True), len(truths) - 1)
        possible = [k for k in range(last) if truths[k] is not False]
        tests = [self.condition(truths[k]) for k in possible]
        for k, test in zip(possible, tests, strict=True):
            with self.block(f"if {test}" if k == possible[0] else f"else if {test}"):
                yield k
        with self.block("else") if possible else contextlib.nullcontext():
            yield last

    @contextlib.contextmanager
    def loop(self, name: str, count: Dim, part: tuple[str, str] | None = None) -> Iterator[Dim]:
        """A loop from 0 to `count`, or just its body if that is 1. `part` has the start and end of a run within it."""
        if count == 1:
            yield 0
            return
        name, (start, end) = self.name(name), part or ("0u", self.index(count))
        if self._hides_counts and end[:-1].isdecimal():
            end = self.parameter(int(end[:-1]))
        with self.block(f"for (var {name} = {start}; {name} < {end}; {name}++)"):
            yield dims.variable(name, 0, count - 1)

    @contextlib.contextmanager
    def function(self, name: str, parameters: Sequence[str], result: str = "", attributes: str = "") -> Iterator[None]:
        self._counts.clear()
        if attributes:
            self.line(attributes)
        with self.block(f"fn {name}({', '.join(parameters)}){result and f' -> {result}'}"):
            yield
        self.line("")

    # Values

    def name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem]}"

    def let(self, text: str, stem: str) -> str:
        """A name for an expression of things that never change. Asking twice gives the same name."""
        if text.isidentifier():
            return text
        if text not in self.known:
            self.known[text] = self.snapshot(text, stem)
        name: str = self.known[text]
        return name

    def snapshot(self, text: str, stem: str) -> str:
        """A name for the present value of an expression of things that may change."""
        self.line(f"let {(name := self.name(stem))} = {text};")
        return name

    def var(self, text: str, stem: str) -> str:
        self.line(f"var {(name := self.name(stem))} = {text};")
        return name

    def variable(self, text: str, stem: str, low: Dim, high: Dim) -> Dim:
        """A u32 expression as an index that is promised to lie between `low` and `high`."""
        return low if low == high else dims.variable(self.let(text, stem), low, high)

    def named(self, index: Dim, stem: str) -> Dim:
        """The same index under a name, which also hides its structure from the simplifier."""
        ends = dims.bounds(index)
        assert ends is not None
        return self.variable(self.index(index), stem, *ends)

    def within(self, index: Dim, extent: Dim, stem: str) -> Dim:
        """An index that the enclosing code has found to be below `extent`, so that the simplifier knows it too."""
        return self._below(self.index(index), index, extent, stem)

    def clamped(self, index: Dim, extent: Dim, stem: str) -> Dim:
        """An index that is not negative, kept below `extent`."""
        if (index < extent) is True:
            return index
        return self._below(f"min({self.index(index)}, {self.index(extent - 1)})", index, extent, stem)

    def _below(self, text: str, index: Dim, extent: Dim, stem: str) -> Dim:
        ends = dims.bounds(index)
        assert ends is not None
        low = ends[0] if (ends[0] < extent) is True else 0
        return self.variable(text, stem, low, ends[1] if (ends[1] < extent) is True else extent - 1)

    def literal(self, scalar: Scalar) -> str:
        """Only plain numbers are written out. A driver cannot fold what it does not see, as it would x * 0."""
        value, kind = scalar.value.item(), value_type(scalar.dtype)
        if scalar.dtype.bits == 64:
            return f"vec2u({value & 0xFFFFFFFF}u, {value >> 32 & 0xFFFFFFFF}u)"
        if kind == "f32" and math.isfinite(value) and 0 < abs(value) <= 16 and (value * 8).is_integer():
            return f"({value}f)" if value < 0 else f"{value}f"
        if kind != "f32" and abs(value) <= 1 << 16:
            return f"({value}i)" if value < 0 else f"{value}{kind[0]}"
        word = self.parameter(int.from_bytes(scalar.bits, "little") if kind == "f32" else value & 0xFFFFFFFF)
        return word if kind == "u32" else self.let(f"bitcast<{kind}>({word})", "constant")

    def opaque(self, value: str) -> str:
        """The same f32, which the driver cannot tell is the same. It would cancel x in (x + y) - x or x * y / x."""
        return self.let(f"bitcast<f32>(bitcast<u32>({value}) ^ {HIDDEN_ZERO})", "opaque")

    def fence(self, value: str) -> str:
        """The same f32, with the arithmetic that made it hidden from the driver. See `fences`."""
        return self.let(f"bitcast<f32>(bitcast<u32>({value}) | {HIDDEN_ZERO})", "fenced")

    def parameter(self, word: Dim) -> str:
        return "p." + self.parameters.setdefault(word, f"n{len(self.parameters)}")

    # Index arithmetic

    def index(self, dim: Dim) -> str:
        """A u32 expression, in parentheses if it is a sum."""
        if not isinstance(dim, Expr):
            return f"{dim & 0xFFFFFFFF}u"
        body, constant = dims.split_constant(dim)
        if () in dims.by_index(body):  # the constant joins the sizes, as one parameter
            body, constant = dim, 0
        if body not in self.known:
            self.known[body] = self._terms(body)
        added, subtracted = self.known[body]
        if constant:
            number = [self.index(abs(constant))]
            added, subtracted = (added + number, subtracted) if constant > 0 else (added, subtracted + number)
        text = " - ".join([" + ".join(added) or "0u", *subtracted])
        return f"({text})" if " " in text else text

    def _terms(self, dim: Dim) -> tuple[list[str], list[str]]:
        """Those that are added, and those that are subtracted."""
        added: list[str] = []
        subtracted: list[str] = []
        for indices, scale in sorted(
            dims.by_index(dim).items(), key=lambda term: (not term[0], [a.key for a in term[0]])
        ):
            is_negative = isinstance(scale, int) and scale < 0
            factors = [self._atom(atom) for atom in indices]
            if isinstance(scale, Expr):
                factors.append(self.parameter(scale))
            elif abs(scale) != 1 or not factors:
                factors.append(self.index(abs(scale)))
            (subtracted if is_negative else added).append(" * ".join(factors))
        return added, subtracted

    def signed(self, dim: Dim) -> str:
        if not isinstance(dim, Expr):
            return f"i32({DataType.INT32.wrapped(dim)})"
        hiding = f" ^ {self.parameter(0)}" if self.compiler.misjudges_signs else ""
        return f"bitcast<i32>({self.index(dim)}{hiding})"

    def condition(self, *truths: Truth) -> str:
        """`&&` would make a branch of each truth, and SwiftShader's time to compile grows exponentially with those."""
        tests = list(map(self._truth, truths))
        return tests[0] if len(tests) == 1 else " & ".join(f"({test})" for test in tests)

    def _truth(self, truth: Truth) -> str:
        if not isinstance(truth, Condition):
            return "true" if truth else "false"
        return f"{self.signed(truth.value)} {truth.relation} 0"

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "variable":
            return atom.name
        if atom not in self.known:
            a, b = atom.operands
            if atom.kind in ("min", "max"):
                text = f"bitcast<u32>({atom.kind}({self.signed(a)}, {self.signed(b)}))"
            elif (a >= 0) is True:
                text = f"{self.index(a)} {atom.kind[0]} {self.index(b)}"
            else:
                quotient = f"floor_div({self.index(a)}, {self.index(b)})"
                text = quotient if atom.kind == "//" else f"{self.index(a)} - {quotient} * {self.index(b)}"
            self.known[atom] = self.let(text, "index")
        name: str = self.known[atom]
        return name


def _gathered(declarations: str, body: str) -> tuple[str, str]:
    """Both texts, with the arrays of workgroup memory made members of one variable if they are too many."""
    if declarations.count("var<workgroup>") <= _MAX_WORKGROUP_VARIABLES:
        return declarations, body
    arrays = dict(_WORKGROUP_ARRAY.findall(declarations))
    members = ", ".join(f"{name}: {kind}" for name, kind in arrays.items())
    use = functools.partial(re.compile(rf"\b({'|'.join(arrays)})\[").sub, r"arrays.\1[")
    others = use(_WORKGROUP_ARRAY.sub("", declarations))
    return f"struct Arrays {{ {members} }}\nvar<workgroup> arrays: Arrays;\n{others}", use(body)
