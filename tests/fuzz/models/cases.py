"""A random model with its series of feeds: how it is made, judged and cut down."""

import functools
import traceback
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

import mlgraph
from onnx_frontend import InferenceSession
from tests.fuzz.models import arithmetic, control, layout, rarities, sizes, windows  # noqa: F401 (they register moves)
from tests.fuzz.models.author import Author
from tests.fuzz.models.bounds import Unfit, need
from tests.fuzz.models.steps import declared, model_of, needed
from tests.onnx.models import reference

_MAX_SHRINKS = 60


class Fault(NamedTuple):
    kind: str
    details: str


class Case(NamedTuple):
    """`runs` map every name to its Sample. What the steps read, and neither make nor find in `constants`, is fed."""

    steps: list
    outputs: list
    runs: list
    constants: set
    axes: dict  # for the sizes that an axis has in the runs, how it is declared
    opset: int

    def pruned(self, **changes):
        case = self._replace(**changes)
        return case._replace(steps=needed(case.steps, case.outputs)[0])

    @property
    def sources(self):
        made = {name for step in self.steps for name in step.node.output}
        return sorted(needed(self.steps, self.outputs)[1] - made)

    @property
    def feeds(self):
        return [{name: run[name].data for name in self.sources if name not in self.constants} for run in self.runs]

    def model(self):
        first, sources = self.runs[0], self.sources
        inputs = [declared(name, first[name], self.axes.get(name)) for name in sources if name not in self.constants]
        constants = [numpy_helper.from_array(first[name].data, name) for name in sources if name in self.constants]
        outputs = [declared(name, first[name]) for name in self.outputs]
        return model_of([step.node for step in self.steps], inputs, outputs, self.opset, constants)

    def expectations(self):
        """What onnxruntime gives for the whole model in each run."""
        try:
            session = reference(self.model())
            results = [session.run(None, feeds) for feeds in self.feeds]
        except Exception as error:
            raise Unfit from error
        # Even unoptimised, it merges Casts, such as float to int64 to uint32, and so departs from its own nodes.
        for run, arrays in zip(self.runs, results, strict=True):
            for y, array in zip(map(run.get, self.outputs), arrays, strict=True):
                need(not _difference(array, y.data, y.radius))
        return results

    def simpler(self):
        """Cases with an earlier output, fewer runs, or a step's results fed in."""
        made = [name for step in self.steps for name in step.node.output]
        yield from (self.pruned(outputs=[name]) for name in made if [name] != self.outputs)
        if len(self.runs) > 1:
            yield from (self._replace(runs=[*self.runs[:k], *self.runs[k + 1 :]]) for k in range(len(self.runs)))
        for cut in self.steps[-2::-1]:
            yield self.pruned(steps=[step for step in self.steps if step is not cut])

    def __str__(self):
        def brief(x):
            return f"{len(x)} tensors" if isinstance(x, list) else x.tolist() if x.size < 9 else f"shape {x.shape}"

        model = self.model()
        runs = [", ".join(f"{name} = {brief(x)}" for name, x in feeds.items()) for feeds in self.feeds]
        lines = [line if len(line) < 1200 else f"{line[:1200]}..." for line in onnx.printer.to_text(model).splitlines()]
        return "\n".join([*lines, *(f"# run {number}: {run}" for number, run in enumerate(runs))])


def _declarations(author):
    """A shape for each tensor, should it be fed. Axes that are always equal share a name, or sometimes have none."""
    names, shapes = {}, {}

    def declaration(series):
        if len(set(series)) == 1 and author.chance(0.85):
            return series[0]
        return names.setdefault(series, f"N{len(names)}") if author.chance(0.9) else None

    for name in author.all_runs[0]:
        if all(name in run for run in author.all_runs) and not (x := author[name]).is_sequence:
            shapes[name] = [declaration(series) for series in zip(*x.shapes, strict=False)]
    return shapes


def generate(seed):
    """The case of a seed, and onnxruntime's results."""
    for attempt in range(100):
        author = Author(100 * seed + attempt)
        for _ in range(author.choice(1, 1, 2)):
            author.start()
        author.grow(author.weighted({2: 30, 3: 35, 4: 20, 6: 12, 14: 3}))
        read = {name for step in author.steps for name in step.reads}
        made = {name for step in author.steps for name in step.node.output}
        outputs = [x for x in dict.fromkeys(author.pool) if x in made and (x not in read or author.chance(0.1))]
        case = Case(author.steps, outputs, author.all_runs, author.constants, _declarations(author), author.opset)
        try:
            if len((case := case.pruned()).steps) > 1:
                return case, case.expectations()
        except Unfit:
            pass
    raise AssertionError(f"seed {seed} gives no model that onnxruntime runs")


def _difference(actual, expected, radius):
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return f"is not a sequence of {len(expected)}"
        return next(filter(None, map(functools.partial(_difference, radius=radius), actual, expected)), None)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    is_right = (actual == expected) | ((actual != actual) & (expected != expected))
    if radius:
        with np.errstate(invalid="ignore"):
            is_right |= abs(actual.astype("f8") - expected) <= radius
    if is_right.all():
        return None
    at = np.unravel_index(np.argmin(is_right), is_right.shape)
    wrong = f"{np.count_nonzero(~is_right)} of {actual.size} are wrong"
    return f"at {[*map(int, at)]} is {actual[at]!s}, not {expected[at]!s} ± {radius:.2g}; {wrong}"


def fault_in(case, expectations, context):
    """The first way in which one session, given each run in turn, departs from onnxruntime."""
    number = 0
    try:
        session = InferenceSession(case.model(), context=context)
        for number, (run, feeds, expected) in enumerate(zip(case.runs, case.feeds, expectations, strict=True)):
            for name, *pair in zip(case.outputs, session.run(None, feeds), expected, strict=True):
                if difference := _difference(*pair, run[name].radius):
                    return Fault("a wrong result", f"run {number}: {name} {difference}")
    except Exception as error:
        trace = "".join(traceback.format_exception(error.__cause__ or error, limit=-3, chain=False))
        details = f"{trace}{error}" if error.__cause__ or not isinstance(error, mlgraph.MLError) else error
        return Fault(type(error).__name__, f"run {number}: {details}")
    return None


def shrunk(case, fault, context):
    """A smaller case with a fault of the same kind, and that fault."""
    for _ in range(_MAX_SHRINKS):
        for candidate in case.simpler():
            try:
                found = fault_in(candidate, candidate.expectations(), context)
            except Unfit:
                continue
            if found and found.kind == fault.kind:
                case, fault = candidate, found
                break
        else:
            break
    return case, fault


def report(seed, context):
    """What is wrong with a seed's case, shown on the smallest found, or an empty string."""
    case, expectations = generate(seed)
    if not (fault := fault_in(case, expectations, context)):
        return ""
    case, fault = shrunk(case, fault, context)
    return f"# seed {seed}: {fault.kind}\n{case}\n{fault.details}\n"
