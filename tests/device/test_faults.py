"""Faults end in an exception or a clean exit, never a panic or a hang. Each that might do either gets a process."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import mlgraph

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, pytest, mlgraph

def doubling(context):
    builder = mlgraph.MLGraphBuilder(context)
    return builder.build({"y": builder.input("x", data_type="float32", shape=["n"]) * 2.0})

def works(context, graph):
    assert context.compute(graph, {"x": [1, 2]})["y"].tolist() == [2, 4]

def slow(context):
    "A graph that keeps the device busy for a while, and its feeds."
    builder = mlgraph.MLGraphBuilder(context)
    side = 256 if "CPU" in context.adapter else 4096
    y = x = builder.input("x", data_type="float32", shape=[side, side])
    for _ in range(60):
        y = y @ x
    return builder.build({"y": y}), {"x": np.eye(side, dtype="f4")}

context = mlgraph.create_context()
graph = doubling(context)
works(context, graph)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's fork, signals and /proc")


def in_a_process(program):
    source = PRELUDE + textwrap.dedent(program) + "\nprint('ended')"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "ended\n"), done.stderr
    assert "panic" not in done.stderr


def test_after_a_lost_device_every_call_raises_and_a_new_context_works(gpu):
    in_a_process("""
        def built(context):
            builder = mlgraph.MLGraphBuilder(context)
            builder.build({"y": builder.exp(builder.input("x", data_type="float32", shape=[7]))})

        for use in (
            lambda: works(context, graph),
            lambda: context.compute(graph, {"x": np.ones(5000, "f4")}),
            lambda: context.read_tensor(tensor),
            lambda: context.write_tensor(tensor, [1, 2]),
            lambda: context.dispatch(graph, {"x": tensor}, {"y": result}),
            lambda: context.create_tensor(data_type="float32", shape=[2]),
            lambda: built(context),
        ):
            tensor, result = (
                context.create_tensor(data_type="float32", shape=[2], readable=True, writable=True) for _ in "ab"
            )
            context.device.destroy()
            for _ in range(2):
                with pytest.raises(mlgraph.InvalidStateError, match="the context is lost: its device"):
                    use()
            assert "destroyed" in context.lost.result(0)
            context = mlgraph.create_context()
            works(context, graph := doubling(context))
    """)


@on_linux
def test_running_out_of_memory_names_the_size_and_loses_nothing(gpu):
    in_a_process("""
        import resource

        if "CPU" in context.adapter:  # whose memory is the process's own
            mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + (3 << 30) + (100 << 20),) * 2)  # the heap needs some
        held = []
        with pytest.raises(mlgraph.UnknownError, match=r"out of device memory: no room for \\d+ bytes"):
            while len(held) < 1000:
                held.append(context.create_tensor(data_type="uint8", shape=[1 << 30]))
        held.clear()
        works(context, graph)
    """)


@on_linux
def test_ctrl_c_ends_a_run_at_any_point_and_the_context_still_works(gpu):
    in_a_process("""
        long_graph, feeds = slow(context)
        context.compute(graph, {"x": np.ones(3000, "f4")})
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for run, delay in [
            (lambda: context.compute(long_graph, feeds), 0.02),
            *((lambda: context.compute(graph, {"x": np.ones(time.time_ns() % 2999 + 1, "f4")}), k / 37_000)
              for k in range(1, 200)),
        ]:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay, 5)  # Python drops one that lands in a finaliser
                while True:
                    run()
            signal.setitimer(signal.ITIMER_REAL, 0)
            works(context, graph)
    """)


@on_linux
def test_ctrl_c_ends_an_endless_loop_and_the_session_still_works(gpu):
    in_a_process("""
        import onnx.parser, onnx_frontend

        model = onnx.parser.parse_model('''<opset_import: ["": 17]>
            endless (float[4] x, bool go) => (float[4] y) {
                y = Loop("", go, x) <body = step (int64 i, bool on, float[4] a) => (bool more, float[4] b) {
                    b = Sin(a)
                    more = Identity(on)
                }>
            }''')
        session, x = onnx_frontend.InferenceSession(model, context=context), np.ones(4, "f4")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)  # as a user would, press again if it lands in a finaliser
            session.run(None, {"x": x, "go": np.array(True)})
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert session.run(None, {"x": x, "go": np.array(False)})[0].tolist() == [1] * 4
    """)


@on_linux
def test_a_forked_child_is_told_to_spawn_and_exits_without_harming_its_parent(gpu):
    in_a_process("""
        if not (child := os.fork()):
            for use in (lambda: works(context, graph), mlgraph.create_context, mlgraph.adapters):
                with pytest.raises(mlgraph.InvalidStateError, match="forked.*spawn"):
                    use()
            works(host := mlgraph.create_context(accelerated=False), doubling(host))
            sys.exit()
        assert (status := os.waitpid(child, 0)[1]) == 0, status
        works(context, graph)
    """)


@pytest.mark.parametrize(
    "unfinished",
    [
        "context.compute(*slow(context), on_device=['y'])",
        "mlgraph.create_context()",
        "threading.Thread(target=lambda: [works(context, graph) for _ in range(10**9)], daemon=True).start()",
    ],
    ids=["queued work", "an opening device", "a daemon thread"],
)
def test_the_interpreter_exits_cleanly(gpu, unfinished):
    in_a_process(unfinished)


def weighty(context):
    builder = mlgraph.MLGraphBuilder(context)
    weights = builder.constant(np.ones((512, 512), np.float32))
    return builder.build({"y": builder.input("x", data_type="float32", shape=[1, 512]) @ weights})


def test_memory_goes_with_destroy_with_and_the_last_reference(gpu):
    context = mlgraph.create_context()
    for make in (lambda: weighty(context), lambda: context.create_tensor(data_type="uint8", shape=[1 << 20])):
        for release in (lambda held: held[0].destroy(), lambda held: held[0].__exit__(), list.clear):
            held = [make()]
            assert context.usage["bytes"] >= 1 << 20
            release(held)
            assert context.usage["bytes"] == 0
    with context:
        context.compute(graph := weighty(context), {"x": np.ones((1, 512), np.float32)})
    assert context.usage["bytes"] == context.usage["staging_bytes"] == 0 and graph


def resident_bytes():
    with open("/proc/self/statm") as figures:
        return int(figures.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@on_linux
def test_many_runs_and_many_loads_leave_memory_flat(gpu):
    import onnx.parser

    from onnx_frontend import InferenceSession

    model = onnx.parser.parse_model(
        '<opset_import: ["": 17]> g (float[1, 512] x) => (float[1, 64] y) {y = MatMul(x, w)}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((512, 64), np.float32), "w"))
    feeds, lasting = {"x": np.ones((1, 512), np.float32)}, InferenceSession(model, context=gpu)
    for count, action in [
        (10_000, lambda: lasting.run(None, feeds)),
        (200, lambda: InferenceSession(model, context=gpu).run(None, feeds)),
    ]:
        for _ in range(count // 5):
            action()
        device, host = gpu.usage["bytes"], resident_bytes()
        for _ in range(count):
            assert action()[0][0, 0] == 512
        assert gpu.usage["bytes"] <= device
        assert resident_bytes() - host < 8 << 20


@on_linux
def test_opening_a_device_leaves_wgpus_own_instance_unstarted(gpu):
    in_a_process("""
        import sys

        helpers = sys.modules.get("wgpu.backends.wgpu_native._helpers")
        assert helpers is None or helpers._the_instance is None
    """)
