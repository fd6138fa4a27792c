"""Writes spec/cases from the samples and the numpy reference: python -m tests.webnn.write_cases"""

import inspect
import json
from pathlib import Path

import numpy as np

import mlgraph
from mlgraph.ops.declare import OPERATORS
from mlgraph.ops.limits import support_limits
from mlgraph.spelling import camel
from spec.values import write_tensor
from tests.webnn import reference
from tests.webnn.samples import data_types, sample, tolerance

FOLDER = Path(__file__).parents[2] / "spec" / "cases"
LEAST_CASES = 4  # of one operator


def case(method, data_type, seed):
    call = sample(method, data_type, seed, small=True)
    signature = inspect.signature(getattr(mlgraph.MLGraphBuilder, method))
    inputs = {}

    def written(name, value):
        if isinstance(value, list):
            return [written(f"{name}{k}", item) for k, item in enumerate(value)]
        if isinstance(value, np.ndarray):
            inputs[name] = write_tensor(value) | {"constant": bool(inputs) and seed % 2 == 1}
            return {"operand": name}
        return value

    arguments, options = [], {}
    for name, parameter in signature.parameters.items():
        if name in call and parameter.kind is parameter.KEYWORD_ONLY:
            options[camel(name)] = written(camel(name), call[name])
        elif name in call:
            arguments.append({camel(name): written(camel(name), call[name])})
    outputs = reference.evaluate(method, call)
    expected = {f"output{k}": write_tensor(output) for k, output in enumerate(outputs)}
    names = list(expected) if signature.return_annotation.startswith("list") else "output0"
    uses_nibbles = any(tensor["dataType"].endswith("int4") for tensor in (inputs | expected).values())
    return {
        "name": f"{camel(method)} {data_type} {seed}",
        **({"needs": "int4"} if uses_nibbles else {}),
        "inputs": inputs,
        "operators": [{"name": camel(method), "arguments": [*arguments, {"options": options}], "outputs": names}],
        "expected": expected,
        "tolerance": dict(zip(("metric", "value"), tolerance(method, call, outputs), strict=True)),
    }


def main():
    FOLDER.mkdir(exist_ok=True)
    for method in OPERATORS:
        types = data_types(support_limits()[camel(method)])
        cases = [case(method, types[seed % len(types)], seed) for seed in range(max(len(types), LEAST_CASES))]
        lines = ",\n".join(json.dumps(each, separators=(",", ":"), allow_nan=False) for each in cases)
        (FOLDER / f"{method}.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
