"""The attributes of Loop and Scan, checked."""

from __future__ import annotations

from onnx_frontend.calls import OnnxCall
from onnx_frontend.model import Graph
from onnx_frontend.ops.device_loops import Body


def body_of(call: OnnxCall) -> Body:
    graph: Graph = call.attribute("body")
    node, is_loop = call.node.whole, call.op_type == "Loop"
    inputs = len(node.inputs) - (not is_loop and call.opset < 9)
    outputs, states = len(node.outputs) + is_loop, inputs - (2 if is_loop else call.attribute("num_scan_inputs"))
    call.require(len(graph.inputs) == inputs, f"its body has {len(graph.inputs)} inputs, but must have {inputs}")
    call.require(len(graph.outputs) == outputs, f"its body has {len(graph.outputs)} outputs, but must have {outputs}")
    call.require(0 <= states <= len(node.outputs), f"it has {states} states, but not an output for each")
    return Body(graph, states, is_loop)


def scan_layout(call: OnnxCall, side: str, count: int) -> list[tuple[int, int]]:
    """For each scan "input" or "output", its axis and whether it goes backwards."""

    def listed(name: str) -> list[int]:
        items: list[int] = call.attribute(name, [0] * count)
        call.require(len(items) == count, f"{name} has {len(items)} items, but must have {count}")
        return items

    directions = "directions" if call.opset < 9 else f"scan_{side}_directions"
    return list(zip(listed(f"scan_{side}_axes"), listed(directions), strict=True))
