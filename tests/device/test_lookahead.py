"""Runs whose commands were encoded during the run before."""

import gc

import numpy as np
import pytest

import mlgraph
from mlgraph.runtime.webgpu.device import Device
from tests.devices import context_like

LAYERS = 30


@pytest.fixture
def spliced(monkeypatch):
    """Collects the submissions that had been encoded ahead."""
    if not context_like("software")._backend._device().api.encodes_when_finished:
        pytest.skip("this device does not encode ahead")
    found, submit = [], Device.submit

    def watched(self, work):
        found.extend(item for item in work if isinstance(item, int))
        submit(self, work)

    monkeypatch.setattr(Device, "submit", watched)
    return found


def chain(context):
    """A graph of many dispatches, which reads `shift` halfway, and what it computes."""
    builder, turn = mlgraph.MLGraphBuilder(context), np.roll(np.eye(8, dtype="f4"), 1, 0)
    x, shift = (builder.input(name, data_type="float32", shape=["rows", 8]) for name in ("x", "shift"))
    for layer in range(2 * LAYERS):
        x = x @ builder.constant(turn) + (shift if layer == LAYERS else 1)

    def expected(x, shift):
        return np.roll(np.roll(x, -LAYERS - 1, 1) + shift, 1 - LAYERS, 1) + 2 * LAYERS - 1

    return builder.build({"y": x}), expected


def tensor(context, array):
    made = context.create_tensor(data_type="float32", shape=array.shape, writable=True)
    context.write_tensor(made, array)
    return made


def test_each_run_gets_its_own_sizes_and_tensors(spliced):
    context, rng = context_like("software"), np.random.default_rng(0)
    graph, expected = chain(context)
    kept = {}
    for rows, place in [(5, 0)] * 4 + [(6, 0), (7, 0), (40, 0)] + [(5, 1)] * 3 + [(5, 2), (5, 1)] * 2 + [(5, 0)] * 3:
        x, shift = rng.integers(0, 99, (2, rows, 8)).astype("f4")
        if place:
            context.write_tensor(kept.setdefault(place, tensor(context, shift)), shift)
        y = context.compute(graph, {"x": x, "shift": kept.get(place, shift)})["y"]
        np.testing.assert_array_equal(y, expected(x, shift))
    assert len(spliced) >= 6


def test_a_run_that_never_comes_keeps_no_tensor_alive(spliced, monkeypatch):
    context, x = context_like("software"), np.ones((5, 8), "f4")
    (graph, _), shift, released = chain(context), tensor(context, x), []
    for _ in range(3):
        context.compute(graph, {"x": x, "shift": shift})
    ((_, handle),) = graph._live().serving({"rows": 5})._lookahead._prepared
    release = Device.release_command_buffer
    monkeypatch.setattr(Device, "release_command_buffer", lambda self, x: release(self, x) or released.append(x))
    del shift
    gc.collect()
    assert released == [handle]
