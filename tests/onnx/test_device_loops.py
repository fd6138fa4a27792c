"""Loops and Scans whose iterations run on the device, against onnxruntime, and those that must fall back."""

import numpy as np
import onnx.parser
import pytest

import mlgraph
from onnx_frontend import InferenceSession, InvalidArgument, ModelError, import_model, registry, translation
from onnx_frontend.tracing.bodies import BodyTranslator
from tests.devices import context_like
from tests.onnx.models import assert_same, compare, f32, floats, graphs_built, i64, reference

CONSTANTS = "<bool yes = {1}, int64 one = {1}, int64[1] first = {0}, float half = {0.5}, float zero = {0}>"


def parsed(inputs, outputs, nodes):
    text = f'<ir_version: 10, opset_import: ["": 21, "test": 1]> g ({inputs}) => ({outputs}) {CONSTANTS} {{ {nodes} }}'
    return onnx.parser.parse_model(text)


def looping(steps, *, limit="n", condition="more = Identity(on)", before="", after="y = Identity(last)"):
    """A loop over the state `h`, whose `steps` give `next` and `item`."""
    body = f"b (int64 i, bool on, float[?] h) => (bool more, float[?] next, float[?] item) {{ {steps} {condition} }}"
    nodes = f"{before} last, items = Loop({limit}, yes, start) <body = {body}> {after}"
    return parsed("int64 n, float[width] start, float[rows, width] x", "float[?] y, float[?, ?] items", nodes)


def fed(count, rows=None, width=3):
    return {"n": i64(count), "start": floats(width), "x": floats(count if rows is None else rows, width)}


@pytest.fixture
def runs(monkeypatch):
    """A list with an item for each run of a graph."""
    made, compute = [], mlgraph.MLContext.compute
    monkeypatch.setattr(mlgraph.MLContext, "compute", lambda *x, **options: made.append(1) or compute(*x, **options))
    return made


CELL = "row = Gather(x, i) sum = Add(h, row) next = Tanh(sum)"
BRANCHES = """total = ReduceSum <keepdims = 0> (h) up = Greater(total, zero) item = Identity(h)
    next = If(up) <then_branch = t () => (float[?] a) { a = Sub(h, half) },
        else_branch = e () => (float[?] b) { row = Gather(x, i) b = Add(h, row) }>"""
BODIES = {
    "a state that is stacked too": f"{CELL} item = Identity(next)",
    "another scan output": f"{CELL} item = Mul(sum, h)",
    "a state that is handed back": "next = Identity(h) row = Gather(x, i) item = Mul(h, row)",
    "nothing from the iteration": "next = Neg(start) item = Identity(start)",
    "a function body": "next = Softsign(h) time = Cast <to = 1> (i) item = Add(h, time)",
    "a shape of the state": "s = Shape(h) z = ConstantOfShape(s) next = Sub(z, h) item = Reshape(h, s)",
    "branches": BRANCHES,
}


@pytest.mark.parametrize("steps", BODIES.values(), ids=BODIES)
def test_a_counted_loop_is_part_of_one_graph_for_all_counts_and_sizes(context, steps, runs):
    feeds = [fed(5), fed(1, 2), fed(40, width=7)]
    with graphs_built() as built:
        compare(context, looping(steps, after="y = Neg(last)"), feeds)
    assert (len(built), len(runs)) == (1, len(feeds))


def test_other_counts_need_no_shader(gpu):
    proto = looping(BODIES["another scan output"])
    session, shaders = compare(gpu, proto, [fed(9)]), gpu.usage["shaders"]
    for count in (2, 10, 300):
        assert_same(session.run(None, fed(count)), reference(proto).run(None, fed(count)))
    assert gpu.usage["shaders"] == shaders


UNTIL_LARGE = "peak = ReduceMax <keepdims = 0> (row) size = Mul(peak, half) more = Less(size, limit)"


def until_the_last_row(steps=BODIES["another scan output"]):
    return looping(steps, before="limit = Constant <value_float = 50.0> ()", condition=UNTIL_LARGE)


def ending_after(count, limit=2**63 - 1):
    feeds = fed(limit, count)
    feeds["x"][-1] = 200
    return feeds


def test_an_exit_at_any_place_in_a_chunk_and_no_check_fails_after_it(context):
    """The steps after the exit read past the last row."""
    feeds = [*map(ending_after, range(1, 15)), ending_after(9, 6), ending_after(8, 8)]
    with graphs_built() as built:
        compare(context, until_the_last_row(), feeds)
    assert len(built) <= 2


@pytest.mark.parametrize("steps", [BODIES["a state that is stacked too"], BODIES["a state that is handed back"]])
def test_a_long_loop_with_an_exit_takes_few_round_trips(gpu, runs, steps):
    compare(gpu, until_the_last_row(steps), [ending_after(1500)])
    assert len(runs) < 25


def test_a_check_fails_before_the_exit_or_in_the_branch_that_is_taken(context):
    with pytest.raises(InvalidArgument, match=r"Loop.*Gather.*out of range"):
        InferenceSession(until_the_last_row(), context=context).run(None, fed(2**40, 6))
    session = compare(context, looping(BRANCHES), [fed(5, 1) | {"start": f32([9, 9, 9])}])
    with pytest.raises(InvalidArgument, match=r"Loop.*If.*Gather.*out of range"):
        session.run(None, fed(5, 1) | {"start": f32([1, 0, 0])})


SCAN = """last, items, all = Scan(start, x, x) <num_scan_inputs = 2, scan_input_directions = [0, 1],
    scan_output_axes = [1, 0], scan_output_directions = [1, 0],
    body = b (float[?] h, float[?] a, float[?] z) => (float[?] next, float[?] item, bool[?] sign) {
        sum = Add(h, a) next = Tanh(sum) item = Mul(next, z) sign = Less(a, z) }>"""


def scanning():
    return parsed("int64 n, float[w] start, float[rows, w] x", "float[?] last, float[?, ?] items, bool[?, ?] all", SCAN)


@pytest.mark.parametrize("limit", [("_MAX_NODES", 30), ("MAX_ELEMENTS", 25)], ids=["steps", "memory"])
@pytest.mark.parametrize("proto", [scanning(), looping(BODIES["another scan output"])], ids=["Scan", "Loop"])
def test_what_is_too_long_for_one_graph_runs_in_chunks(context, proto, limit, runs, monkeypatch):
    monkeypatch.setattr(f"onnx_frontend.ops.device_loops.{limit[0]}", limit[1])
    compare(context, proto, [fed(41)])
    assert 4 < len(runs) < 15


@pytest.mark.parametrize("profile", ["small GPU", "tiny shards"])
def test_a_gpus_kernels_and_stacks_in_several_buffers(gpu, profile):
    for proto in scanning(), looping(BRANCHES):
        compare(context_like(profile), proto, [fed(30, width=150)])


@pytest.mark.parametrize("kind", ["float16", "int8", "uint16", "int64", "bool"])
def test_states_of_each_width_change_places(context, kind):
    each = f"{kind}[5]"
    body = f"""b (int64 i, bool on, {each} p, {each} q) => (bool more, {each} r, {each} s, {each} item) {{
        r = Identity(q) s = Identity(p) item = Identity(p) more = Less(i, n) }}"""
    nodes = f"a, b, all = Loop(m, yes, u, v) <body = {body}>"
    proto = parsed(f"int64 m, int64 n, {each} u, {each} v", f"{each} a, {each} b, {kind}[?, 5] all", nodes)
    states = {"u": (np.arange(5) * 2**31 // 3 % 101).astype(kind), "v": np.arange(5).astype(kind)}
    compare(context, proto, [{"m": i64(m), "n": i64(n), **states} for m, n in ((3, 9), (9, 5))])


def windows(start, end):
    """`at` is the counter as a vector."""
    return f"""at = Unsqueeze(i, first) two = Add(one, one) from = {start} to = {end} rows = Slice(x, from, to, first)
        item = ReduceSum <keepdims = 0> (rows, first) next = Add(h, item)"""


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("Identity(at)", "Add(at, one)"),
        ("Mul(two, at)", "Add(two, from)"),
        ("Sub(n, at)", "Add(from, two)"),
    ],
)
def test_a_slice_that_moves_with_the_counter_is_on_the_device_while_it_stays_inside(context, runs, start, end):
    proto = looping(windows(start, end))
    compare(context, proto, [fed(6, 12), fed(9, 20)])
    assert len(runs) == 2
    compare(context, proto, [fed(6, 5)])


def listing(steps, join, *, limit="n", condition="more = Identity(on)", start="SequenceEmpty()"):
    """A loop that fills a list, as PyTorch exports it."""
    body = f"""b (int64 i, bool on, seq(float) list, float[?] h) => (bool more, seq(float) longer, float[?] next,
        float[?] before) {{ {steps} longer = SequenceInsert(list, item) before = Identity(h) {condition} }}"""
    nodes = f"""split = SplitToSequence <keepdims = 0> (x, one) pairs = SplitToSequence(x, one) empty = {start}
        all, y, z = Loop({limit}, yes, empty, start) <body = {body}> items = ConcatFromSequence <{join}> (all)"""
    return parsed("int64 n, float[width] start, float[rows, width] x", "float[] y, float[] z, float[] items", nodes)


FROM_LIST = "row = SequenceAt(split, i) sum = Add(h, row) next = Tanh(sum) item = Identity(next)"
FROM_END = "back = Sub(i, n) item = SequenceAt(pairs, back) next = Neg(h)"


@pytest.mark.parametrize("join", ["axis = 0", "axis = -1", "axis = 1, new_axis = 1"])
@pytest.mark.parametrize("steps", [FROM_LIST, FROM_END], ids=["rows", "pieces"])
def test_a_counted_loop_over_lists_is_one_graph(context, runs, steps, join):
    with graphs_built() as built:
        session = compare(context, listing(steps, join), [fed(12), fed(30, 31, 5)])
    assert (len(built), len(runs)) == (1, 2)
    with pytest.raises(InvalidArgument, match="position has an index out of range"):
        session.run(None, fed(4, 3))


@pytest.mark.parametrize(
    "options",
    [{"limit": '""', "condition": "count = Add(i, one) more = Less(count, n)"}, {"start": "SequenceConstruct(start)"}],
    ids=["an exit", "not empty"],
)
def test_a_list_is_filled_in_chunks(context, runs, options):
    compare(context, listing(BODIES["another scan output"], "axis = 0", **options), [fed(60)])
    assert len(runs) < 12


@pytest.mark.parametrize(
    "steps",
    [
        "next = Concat <axis = 0> (h, start) item = Neg(h)",
        "count = SequenceLength(list) time = Cast <to = 1> (count) next = Add(h, time) item = Neg(h)",
    ],
    ids=["items that grow", "a list that is read"],
)
def test_the_host_keeps_other_lists(host, steps):
    proto = listing(steps, "axis = 0")
    del proto.graph.output[1]
    (loop,) = (node for node in proto.graph.node if node.op_type == "Loop")
    del loop.output[2], loop.attribute[0].g.output[3]
    compare(host, proto, [fed(4)])


ON_HOST = {
    "a window that grows": windows("Identity(first)", "Add(at, one)"),
    "a window that speeds up": windows("Mul(at, at)", "Add(from, one)"),
    "a window from the end": windows("Sub(at, two)", "Add(from, one)"),
    "a state that grows": "next = Concat <axis = 0> (h, start) item = Neg(start)",
    "float64": "wide = Cast <to = 11> (h) root = Mul(wide, wide) next = Cast <to = 1> (root) item = Identity(h)",
    "branches of two shapes": """up = Less(i, one) item = Identity(h) both = If(up) <
        then_branch = t () => (float[?] a) { a = Concat <axis = 0> (h, h) },
        else_branch = e () => (float[?] b) { b = Neg(h) }> top = ReduceMax(both) next = Add(h, top)""",
    "a recurrence in the body": """wide = Unsqueeze(h, first) m = Mul(x, wide) d = Det(m) item = Mul(h, d)
        next = Tanh(item)""",
    "a loop in the body": """item = Identity(h) next = Loop(i, yes, h) <body =
        c (int64 j, bool go, float[?] g) => (bool again, float[?] k) { again = Identity(go) k = Sin(g) }>""",
}


@pytest.mark.parametrize("steps", ON_HOST.values(), ids=ON_HOST)
def test_the_host_drives_what_a_graph_cannot_hold(context, steps):
    compare(context, looping(steps), [fed(3), fed(2, 3)])


def test_loops_nested_in_branches_are_not_traced_exponentially_often(host):
    nodes = "y0 = Neg(x)"
    for k in range(1, 9):
        branches = f"then_branch = t () => (float[2] y{k - 1}) {{ {nodes} }}, else_branch = e () => (float[2] z{k}) {{"
        nodes = f"""y{k} = Loop(one, yes, x) <body = b (int64 i{k}, bool on{k}, float[2] h{k}) => (bool more{k},
            float[2] next{k}) {{ more{k} = Identity(on{k}) next{k} = If(yes) <{branches} z{k} = Abs(x) }}> }}>"""
    traced, translate = [], BodyTranslator.translate
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BodyTranslator, "translate", lambda *given: traced.append(1) or translate(*given))
        compare(host, parsed("float[2] x", "float[2] y8", nodes), [{"x": floats(2)}])
    assert len(traced) <= 2 * 8


def test_large_states_are_left_to_the_host(host, runs, monkeypatch):
    monkeypatch.setattr("onnx_frontend.ops.device_loops._MAX_STATE_ELEMENTS", 4)
    compare(host, looping(BODIES["another scan output"]), [fed(7, width=4), fed(7, width=5)])
    assert len(runs) == 1 + 7


def test_a_value_from_outside_may_decide_a_shape_or_a_branch_in_the_body(context, runs):
    before = "total = ReduceSum <keepdims = 0> (x) up = Greater(total, zero)"
    steps = """both = If(up) <then_branch = t () => (float[?] a) { a = Concat <axis = 0> (h, h) },
        else_branch = e () => (float[?] b) { b = Neg(h) }> item = Identity(both) next = Sin(h)"""
    compare(context, looping(steps, before=before), [fed(20) | {"x": np.full((2, 3), x, "f")} for x in (1, -1)])
    assert len(runs) == 4


@pytest.mark.parametrize("limit", ["n", "one"])
def test_a_result_may_decide_a_shape(context, limit):
    body = "b (int64 i, bool on, int64[1] h) => (bool more, int64[1] next) { more = Identity(on) next = Add(h, one) }"
    nodes = f"shape = Loop({limit}, yes, first) <body = {body}> y = Expand(half, shape)"
    compare(context, parsed("int64 n", "float[?] y", nodes), [{"n": i64(n)} for n in (3, 5)])


@pytest.mark.parametrize("scanned", [0, 1, 4])
def test_a_body_must_fit_its_node(host, scanned):
    proto = scanning()
    proto.graph.node[0].attribute[0].i = scanned
    with pytest.raises(ModelError, match=r"Scan.*(do not fit its body|has 2 items, but must have)"):
        InferenceSession(proto, context=host).run(None, fed(2))


def test_a_fault_in_the_body_is_reported_only_if_it_runs(host):
    session = compare(host, looping("item = Identity(h) next = Reshape(x, first)"), [])
    assert_same(session.run(["y"], fed(0, 2)), [floats(3)])
    with pytest.raises(ModelError, match=r"Loop.*Reshape"):
        session.run(None, fed(2))


@pytest.mark.parametrize("limit", ["n", '""'])
def test_each_iteration_draws_its_own_random_numbers(context, limit):
    condition = "more = Identity(on)" if limit == "n" else "count = Add(i, one) more = Less(count, n)"
    proto = looping("next = Neg(h) item = RandomUniformLike(h)", limit=limit, condition=condition)
    items = InferenceSession(proto, context=context, seed=1).run(["items"], fed(60, width=50))[0]
    assert items.shape == (60, 50) and len(np.unique(items)) > 2990
    assert abs(items.mean() - 0.5) < 0.02 and abs(np.corrcoef(items[1:].ravel(), items[:-1].ravel())[0, 1]) < 0.06


def test_a_translation_that_checks_through_the_builder_still_works_in_a_loop(host, monkeypatch):
    monkeypatch.setitem(registry.handlers(), ("test", "Positive"), [])

    @translation("Positive", domain="test")
    def positive(call, x):
        call.builder.ext.check(x > 0, "not positive")
        return x

    proto = looping("item = test.Positive(h) next = Sub(h, half)")
    session, start = InferenceSession(proto, context=host), {"start": f32([1, 2, 3])}
    assert_same(session.run(["y"], fed(2) | start), [f32([0, 1, 2])])
    with pytest.raises(InvalidArgument, match="not positive"):
        session.run(None, fed(3) | start)


def test_a_scan_can_be_imported_into_a_builder(context):
    builder, feeds = mlgraph.MLGraphBuilder(context), fed(6)
    shapes = {"start": [3], "x": ["rows", 3]}
    inputs = {name: builder.input(name, data_type="float32", shape=shape) for name, shape in shapes.items()}
    outputs = import_model(builder, scanning(), inputs | {"n": builder.constant("int64", 0)}, sizes={"rows": 4})
    results = context.compute(builder.build(outputs), {name: feeds[name] for name in shapes})
    assert_same([results["last"], results["items"]], reference(scanning()).run(["last", "items"], feeds))
