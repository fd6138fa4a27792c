"""`MLContext.batch`: work that waits, and must then do just what it would have done."""

import contextlib
import gc

import numpy as np
import pytest

import mlgraph
from mlgraph.runtime.webgpu.device import Device
from tests.devices import context_like
from tests.webnn.test_bound_graphs import ROWS, adder, tensor


@pytest.fixture
def submissions(monkeypatch):
    counts, submit = [], Device.submit
    monkeypatch.setattr(Device, "submit", lambda self, work: counts.append(len(work)) or submit(self, work))
    return counts


def add(context, graph, a, b, c):
    return context.compute(graph, {"a": a, "b": b, "c": c}, on_device=["y"])["y"]


def test_runs_with_other_sizes_and_arrays_go_as_one(gpu, submissions):
    graph, arrays = adder(gpu), [np.full((rows, 2), rows, "f4") for rows in (900, 5, 40, 5)]
    with gpu.batch():
        results = [add(gpu, graph, x, x, add(gpu, graph, x, x, x)) for x in arrays]
        assert not submissions
    assert len(submissions) == 1
    for result, x in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result, 31 * x)


@pytest.mark.parametrize("seed", range(4))
def test_any_series_of_calls_gives_what_it_gives_outside(gpu, seed):
    def series(scope):
        random, seen = np.random.default_rng(seed), []
        rows = (3, 700, 20_000, 50_000)[seed]
        graph, held = adder(gpu), [tensor(gpu, np.ones((rows, 2), "f4")) for _ in range(3)]
        with scope:
            for move in random.integers(6, size=40):
                array, k = random.integers(-2, 3, (rows, 2)).astype("f4"), random.integers(3)
                if move == 0:
                    gpu.write_tensor(held[k], array)
                elif move == 1:
                    seen.append(gpu.begin_read(held[k]))
                elif move == 2:
                    graph = adder(gpu)
                    gc.collect(0)
                else:
                    held[k] = add(gpu, graph, held[k - 1], array, array if move == 3 else tensor(gpu, array))
        return [finish() for finish in seen] + list(map(gpu.read_tensor, held))

    np.testing.assert_array_equal(series(gpu.batch()), series(contextlib.nullcontext()))


def test_an_error_ends_it_and_loses_nothing(gpu, submissions):
    graph = adder(gpu)
    with pytest.raises(TypeError), gpu.batch():
        y = add(gpu, graph, ROWS, ROWS, ROWS)
        add(gpu, graph, ROWS, ROWS, ROWS[:1])
    assert len(submissions) == 1
    np.testing.assert_array_equal(add(gpu, graph, y, ROWS, ROWS), 13 * ROWS)


def test_work_that_ctrl_c_kept_from_the_device_goes_later(gpu, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    graph = adder(gpu)
    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch, gpu.batch():
        y = add(gpu, graph, ROWS, ROWS, ROWS)
        patch.setattr(Device, "_compute", interrupt)
    np.testing.assert_array_equal(y, 7 * ROWS)


def test_the_users_own_buffers_never_wait(gpu):
    graph, buffer = adder(gpu), gpu.device.create_buffer(size=32, usage="STORAGE|COPY_SRC|COPY_DST")
    with gpu.batch():
        y = add(gpu, graph, ROWS, ROWS, ROWS)
        lent = gpu.device.queue.read_buffer(gpu.buffer_of(y), size=ROWS.nbytes)
        gpu.device.queue.write_buffer(buffer, 0, ROWS)
        z = add(gpu, graph, gpu.wrap_buffer(buffer, data_type="float32", shape=ROWS.shape), ROWS, ROWS)
        buffer.destroy()
    np.testing.assert_array_equal([np.frombuffer(lent, "f4").reshape(3, 2), z], [7 * ROWS] * 2)


def test_it_is_cut_short_of_the_watchdog(monkeypatch, submissions):
    context = context_like("software")
    graph, x = adder(context), np.ones((1000, 2), "f4")
    add(context, graph, x, x, x)
    work = sum(kernel.flops for kernel in context.kernels(graph, sizes={"rows": len(x)}))
    monkeypatch.setattr(context._backend._queue, "_most_operations", 2 * work)
    submissions.clear()
    with context.batch():
        for _ in range(6):
            add(context, graph, x, x, x)
    assert len(submissions) == 3


def test_a_context_that_is_destroyed_inside():
    context = mlgraph.create_context()
    with context.batch():
        add(context, adder(context), ROWS, ROWS, ROWS)
        context.destroy()
    with pytest.raises(mlgraph.InvalidStateError), context.batch():
        pass
