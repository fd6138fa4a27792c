"""Loops that run as one kernel give what the interpreter gives, however they are cut up."""

import numpy as np
import pytest

from mlgraph.compiler.schedule import loop
from mlgraph.compiler.schedule.loop.shares import Share
from mlgraph.device_profiles import FAMILIES
from mlgraph.target import Target
from tests.devices import context_like
from tests.kernels.cases import Cases, check, kinds, run, weights

LARGE_GPU = Target(FAMILIES["nvidia"], workgroup_bytes=48 << 10, workgroup_threads=1024, max_iterations=1 << 31)
case = Cases()


def layer(b, x, name, size, direction="forward", **options):
    directions, gates = 2 if direction == "both" else 1, {"rnn": 1, "gru": 3, "lstm": 4}[name] * size

    def parameter(*shape):
        values = np.random.default_rng(sum(shape)).uniform(-1, 1, (directions, *shape)) / np.sqrt(size)
        return b.constant(values.astype(x.data_type))

    if name == "lstm":
        options["peephole_weight"] = parameter(3 * size)
    options |= {"bias": parameter(gates), "recurrent_bias": parameter(gates), "direction": direction}
    weight, recurrent_weight = parameter(gates, x.shape[-1]), parameter(gates, size)
    return tuple(getattr(b.ext, name)(x, weight, recurrent_weight, return_sequence=True, **options))


@case(x=["steps=7", "batch=3", 5])
def lstm_with_named_sizes(b, x):
    return layer(b, x, "lstm", 12, "both")


@case(x=[6, 5, 4])
def gru_with_lengths(b, x):
    return layer(b, x, "gru", 7, "both", reset_after=True, lengths=b.constant(np.array([6, 1, 3, 0, 5], np.int32)))


@case("float16", x=[5, 2, 4])
def gru_that_resets_first(b, x):
    return layer(b, x, "gru", 8, "backward", reset_after=False)


@case(x=[5, 3, 6], state=[3, 6, 10])
def delta_rule(b, x, state):
    def advance(carried, step):
        key = b.gather(x, step)[:, None] * 0.4
        following = carried[1] * 0.9 + key.mT * (1 - key @ carried[1])
        return key @ following, following

    return tuple(b.ext.loop([state[:, :1], state], 5, advance, history=[True, False]))


@case(x=[3, 40])
def normalised_rows_and_a_shared_scalar(b, x):
    def advance(carried, _):
        rows, scale = carried
        return b.softmax(rows * scale, 1) * 9 + rows, scale * 0.8

    return tuple(b.ext.loop([x, x[0, 0]], 6, advance))


@case(x=[40, 3], matrix=[40, 40])
def power_iteration(b, x, matrix):
    def advance(vectors, _):
        product = matrix.T @ vectors
        return product / b.reduce_max(abs(product), axes=[0], keep_dimensions=True)

    return b.ext.repeat(x, 4, advance)


@case(x=[6, 6])
def states_that_cross_tiles(b, x):
    def advance(carried, _):
        first, second = carried
        return b.tanh(first.T + second), b.pad(b.sigmoid(second * first)[:, 1:], [0, 0], [0, 1]) + first[::-1]

    return tuple(b.ext.loop([x, -x], 5, advance, history=[False, True]))


@case(x=[4, 3, 16])
def packed_state(b, x):
    def advance(state, step):
        hidden, cell = b.split(state, 2, axis=1)
        cell = cell * b.sigmoid(b.gather(x, step) @ weights(b, 16, 8)) + b.tanh(hidden @ weights(b, 8, 8))
        return b.concat([b.tanh(cell), cell], 1)

    return b.ext.repeat(x[0], 4, advance)


@case("int64", x=[2, 36])
def integers(b, x):
    def advance(carried, step):
        wide, narrow = carried
        total = b.reduce_sum(wide * wide, axes=[1], keep_dimensions=True)
        mixed = b.ext.matmul_integer(narrow, b.constant(np.arange(36 * 36).reshape(36, 36).astype(np.int8)))
        return wide * 3 + total + b.cast(step, "int64"), b.cast(mixed + b.cast(wide, "int32"), "int8")

    return tuple(b.ext.loop([x, b.cast(x, "int8")], 3, advance))


@case(x=[3, 9])
def positions_from_the_state(b, x):
    def advance(state, _):
        best = b.arg_max(state, 1, keep_dimensions=True)
        return b.reverse(state, axes=[1]) - b.gather_elements(state, best, axis=1) * x

    return b.ext.repeat(x, 3, advance)


def variety(bodies, target, guards):
    """Launches of several steps, then one step in small tiles and in large ones, then the shortest end of the body."""

    def listed(body, keeps_state):
        schedules = (x for _, x in loop.candidates(body, target, guards) if x.keeps_state is keeps_state)
        return sorted(schedules, key=lambda x: (x.tiles, x.threads))

    whole, end = bodies[0], bodies[-1]
    keeping, single = listed(whole, True), listed(whole, False)
    schedules = keeping[len(keeping) // 2]._replace(steps=2), single[0], single[len(single) // 2]
    return [*((whole, schedule) for schedule in schedules), (end, listed(end, False)[1])]


@pytest.mark.parametrize("nth", range(4))
@pytest.mark.parametrize("name", case)
def test_any_schedule_is_right(host, monkeypatch, name, nth):
    chosen = []

    def choose(bodies, target, guards):
        chosen.append(variety(bodies, target, guards)[nth])
        return chosen[-1]

    monkeypatch.setattr(loop, "choose", choose)
    check(host, context_like("small GPU"), case[name])
    assert chosen


@pytest.mark.parametrize("name", case)
def test_a_small_loop_is_one_kernel(host, name):
    for target in (LARGE_GPU, Target(FAMILIES["intel"]), Target(FAMILIES["software"])):
        found = kinds(host, case[name], target)
        assert found.count("loop") + found.count("step") == 1 and "write" not in found
    check(host, context_like("software"), case[name])


@pytest.mark.parametrize(
    ("name", "size", "batch", "kind"), [("gru", 128, 1, "loop"), ("lstm", 256, 1, "step"), ("lstm", 512, 32, "step")]
)
def test_a_layer_takes_at_most_one_dispatch_a_step(host, name, size, batch, kind):
    found = kinds(host, (lambda b, x: layer(b, x, name, size, "both"), "float32", {"x": [50, batch, 8]}), LARGE_GPU)
    assert kind in found and "write" not in found


@pytest.mark.parametrize(("name", "size", "batch"), [("gru", 512, 1), ("lstm", 1024, 256)])
def test_a_large_product_keeps_its_own_kernel(host, name, size, batch):
    options = {"reset_after": False} if name == "gru" else {}
    found = kinds(host, (lambda b, x: layer(b, x, name, size, **options), "float32", {"x": [4, batch, 8]}), LARGE_GPU)
    assert found[found.index("step") - 1].split()[0] in ("reduction", "matmul") and "write" not in found


def test_large_quantised_weights_stay_packed(host):
    def decoded(b, x):
        matrix = b.ext.dequantize(b.constant(np.ones((2304, 2304), np.int8)), b.constant("float32", 0.5))
        return b.ext.repeat(x, 3, lambda state, _: b.tanh(state @ matrix))

    assert any(kind.startswith("reduction") for kind in kinds(host, (decoded, "float32", {"x": [1, 2304]}), LARGE_GPU))


def test_what_follows_a_sort_is_still_one_kernel(host):
    def ranked(b, x):
        def advance(carried, _):
            total = b.ext.scan(b.ext.top_k(carried[0], 6, axis=1)[0], "add", 1)
            return b.tanh(total @ weights(b, 6, 6)) + carried[1], carried[0] - total

        return tuple(b.ext.loop([x, x], 3, advance, history=[True, False]))

    found = kinds(host, (ranked, "float32", {"x": [4, 6]}), Target())
    assert "step" in found and "write" not in found
    check(host, context_like("small GPU"), (ranked, "float32", {"x": [4, 6]}))


def test_weights_that_only_partly_fit_in_registers(host, monkeypatch):
    shares = Share(1), Share(columns=4, parts=2, held=8, unrolled=8), Share(1)
    monkeypatch.setattr(loop, "choose", lambda bodies, *_: (bodies[0], loop.Schedule(True, (), 64, shares, 3)))
    check(host, context_like("small GPU"), (lambda b, x: layer(b, x, "rnn", 64), "float32", {"x": [5, 1, 4]}))


@pytest.mark.parametrize("profile", ["software", "large GPU"])
def test_more_steps_than_a_software_driver_lets_a_thread_take(profile):
    def counted(b, x):
        return b.ext.loop([x], 70_001, lambda states, step: [states[0] + step])[0]

    first = run(context_like(profile), (lambda b, x: b.identity(x), "int32", {"x": [3]}))["y0"]
    last = run(context_like(profile), (counted, "int32", {"x": [3]}))["y0"]
    np.testing.assert_array_equal(last, (first.astype(np.int64) + 70_001 * 70_000 // 2).astype(np.int32))


def test_integer_powers_over_many_steps(host):
    def powers(b, x):
        return b.ext.loop([x], 1500, lambda states, _: [b.pow(states[0] * 2 + 1, abs(x))])[0]

    check(host, context_like("software"), (powers, "int64", {"x": [2]}))


def test_a_body_with_too_many_tensors_runs_as_several_kernels(host):
    def many(b, x):
        addends = [weights(b, k + 1, 6)[0] * x for k in range(9)]
        return b.ext.repeat(x, 3, lambda state, _: sum((state * addend for addend in addends), state))

    assert "write" in kinds(host, (many, "float32", {"x": [6]}), Target())
    check(host, context_like("small GPU"), (many, "float32", {"x": [6]}))
