"""Faults end in an exception or a clean exit, never a panic or a hang. Each that might do either gets a process."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import mlgraph

NEGATION = '<ir_version: 10, opset_import: ["": 17]> g (float[N] x) => (float[N] y) { y = Neg(x) }'
PRELUDE = (
    f"""
NEGATION = {NEGATION!r}
"""
    + """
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
)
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


def test_the_process_is_left_alone(gpu):
    in_a_process("""
        import gc, onnx.parser, onnx_frontend

        changes = []
        sys.addaudithook(lambda event, _: event in ("os.putenv", "os.unsetenv") and changes.append(event))
        gc.disable = lambda: changes.append("gc")
        os.environ._data.pop(b"XDG_RUNTIME_DIR", None)
        onnx_frontend.InferenceSession(onnx.parser.parse_model(NEGATION)).run(None, {"x": [1.0]})
        assert not changes
        assert "wgpudawn" in sys.modules or not {"wgpu", "cffi"} & set(sys.modules)
    """)


def test_threads_load_run_and_drop_sessions(gpu):
    done = subprocess.run([sys.executable, "-m", "tests.device.stress", "4", "5"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("no fault\n"), done.stderr


def test_a_thread_that_outlives_the_main_one_loads_compiles_and_runs(gpu):
    program = """
        import threading

        def serve():
            threading.main_thread().join()
            import numpy as np, onnx.parser, onnx_frontend

            session = onnx_frontend.InferenceSession(onnx.parser.parse_model(NEGATION))
            (y,) = session.run_async(None, {"x": np.ones(3 << 20, "f")}).result()
            print(y.max())

        threading.Thread(target=serve).start()
    """
    source = f"NEGATION = {NEGATION!r}" + textwrap.dedent(program)
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)
    assert done.stdout == "-1.0\n", done.stderr


@on_linux
def test_a_forked_child_never_waits_for_its_parents_threads(gpu):
    in_a_process("""
        import onnx.parser, onnx_frontend

        model, feeds = onnx.parser.parse_model(NEGATION), {"x": [1.0]}
        on_device, idle, busy = (
            onnx_frontend.InferenceSession(model, context=mlgraph.create_context(accelerated=flag))
            for flag in (True, False, False)
        )
        for session in (on_device, idle, busy):
            session.run_async(None, feeds).result()
        with busy.context._backend.lock:
            pending = busy.run_async(None, feeds)
            time.sleep(0.1)
            def fork():
                if not (child := os.fork()):
                    signal.alarm(20)
                    assert idle.run_async(None, feeds).result()[0] == -1
                    for use in (on_device.run_async(None, feeds).result, pending.result, lambda: busy.run(None, feeds)):
                        with pytest.raises(mlgraph.InvalidStateError, match="fork"):
                            use()
                    os._exit(7)
                statuses.append(os.waitpid(child, 0)[1])
            statuses = []
            (thread := threading.Thread(target=fork)).start()
            thread.join()
        assert statuses == [7 << 8] and pending.result()[0] == -1
    """)


@on_linux
def test_a_forked_child_keeps_its_c_output_and_exit_handlers(gpu, tmp_path):
    in_a_process(f"""
        import ctypes

        libc = ctypes.CDLL(None)
        libc.fopen.restype = libc.strdup.restype = ctypes.c_void_p
        def remove_at_exit(path):
            getattr(libc, "__cxa_atexit")(libc.unlink, ctypes.c_void_p(libc.strdup(path)), None)

        os.chdir({str(tmp_path)!r})
        open("inherited", "w").close(), open("own", "w").close()
        remove_at_exit(b"inherited")
        context.device.create_buffer(size=16, usage="STORAGE")
        if not (child := os.fork()):
            remove_at_exit(b"own")
            libc.fputs(b"hello", ctypes.c_void_p(libc.fopen(b"output", b"w")))
            sys.exit(3)
        assert os.waitpid(child, 0)[1] == 3 << 8
        assert open("output").read() == "hello" and not os.path.exists("own")
        assert os.path.exists("inherited") == any(adapter.kind != "CPU" for adapter in mlgraph.adapters())
        works(context, graph)
    """)
