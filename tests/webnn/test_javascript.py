"""`python -m spec.wpt`, on a checkout of our own making, with a small harness."""

import pytest

from spec.wpt.__main__ import main

HARNESS = """
function AssertionError(message) { this.message = message; }
function assert_equals(a, b) { if (String(a) !== String(b)) throw new AssertionError(`${a} is not ${b}`); }
const all = [];
let queue = Promise.resolve();
function promise_test(body, name) {
  const test = { name, PASS: 0, NOTRUN: 3, status: 0 };
  all.push(test);
  queue = queue.then(() => body(test)).catch((e) => Object.assign(test, { status: 1, message: e.message }));
}
function add_completion_callback(done) {
  Promise.resolve().then(() => queue).then(() => done(all, { OK: 0, status: 0 }));
}
"""
HELPERS = """
const nameOf = (promise) => promise.then(() => "no error", (error) => error.name);
async function negate(dataType, values) {
  const context = await navigator.ml.createContext({ deviceType: "gpu" });
  const builder = new MLGraphBuilder(context);
  const descriptor = { dataType, shape: [2.5], readable: true, writable: true };
  const graph = await builder.build({ y: builder.neg(builder.input("x", descriptor)) });
  const [x, y] = await Promise.all([context.createTensor(descriptor), context.createTensor(descriptor)]);
  context.writeTensor(x, values);
  context.dispatch(graph, { x }, { y });
  return { context, y, result: new values.constructor(await context.readTensor(y)) };
}
"""
RIGHT = """
// META: variant=?cpu
// META: variant=?gpu
// META: script=helpers.js
promise_test(async () => {
  assert_equals((await negate("int64", BigInt64Array.of(2n ** 60n + 1n, -1n))).result, [-(2n ** 60n) - 1n, 1n]);
  assert_equals((await negate("float16", Uint16Array.of(0x3c00, 0xc000))).result, [0xbc00, 0x4000]);
  assert_equals(await nameOf(negate("int32", Float32Array.of(1, 2))), "TypeError");
}, "values");
promise_test(async () => {
  const { context, y } = await negate("float32", Float32Array.of(1, 2));
  const output = new Float32Array(3);
  await context.readTensor(y, output.subarray(1));
  assert_equals(output, [0, -1, -2]);
  const pending = nameOf(context.readTensor(y));
  context.destroy();
  assert_equals(await pending, "InvalidStateError");
  assert_equals((await context.lost).message, "destroy() was called");
  assert_equals(await nameOf(context.createTensor({ dataType: "int8", shape: [] })), "InvalidStateError");
}, "lifecycle");
"""
WRONG = """
// META: script=/webnn/helpers.js
promise_test(async () => assert_equals((await negate("int8", Int8Array.of(1, 2))).result, [1, 2]), "awaited");
promise_test(async () => { negate("int8", Int8Array.of(3, 4)).then((x) => assert_equals(x.result, 0)); }, "late");
"""
LISTED = """
promise_test(async () => assert_equals("the tensor is destroyed", 0), "Destroyed context can not read tensor.");
promise_test(async () => assert_equals("another fault", 0), "Destroyed context can not write tensor.");
"""


@pytest.fixture(autouse=True)
def engine():
    pytest.importorskip("quickjs")


@pytest.fixture
def checkout(tmp_path):
    files = {
        "resources/testharness.js": HARNESS,
        "webnn/helpers.js": HELPERS,
        "webnn/right.https.any.js": RIGHT,
        "webnn/wrong.window.js": WRONG,
        "webnn/stuck.any.js": "promise_test(() => new Promise(() => {}), 'never');",
        "webnn/broken.any.js": "promise_test(",
        "webnn/validation_tests/destroyContext.any.js": LISTED,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)
    return str(tmp_path)


def total(printed):
    return [int(count) for count in printed.splitlines()[-1].split()[1:]]


def test_javascript_reaches_mlgraph(context, checkout, capsys):
    assert main([checkout, "--only", "right", *([] if context.accelerated else ["--host"])]) == 0
    assert total(capsys.readouterr().out) == [2, 0, 0]


def test_no_failure_is_lost(checkout, capsys):
    assert main([checkout, "--host"]) == 1
    printed = capsys.readouterr().out
    assert total(printed) == [2, 5, 1]
    assert "FAILED wrong: awaited: -1,-2 is not 1,2" in printed
    assert "FAILED wrong: late: -3,-4 is not 0" in printed
    assert "FAILED stuck: the whole file: a test waits" in printed
    assert "FAILED broken: the whole file: SyntaxError" in printed
    assert "can not write tensor.: another fault" in printed


def test_a_folder_that_is_no_checkout_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "it has no webnn" in capsys.readouterr().err
