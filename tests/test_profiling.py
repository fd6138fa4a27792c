"""Kernel reports as a table, a trace and WGSL."""

import pytest

from mlgraph import KernelReport, profiling

TIMED = [
    KernelReport("elementwise", ("relu",), "fn a() {}\n", 1_000, 2_000_000, 0.001),
    KernelReport("matmul", ("matmul [head]", "add"), "fn b() {}\n", 6_000_000, 3_000_000, 0.003),
    KernelReport("elementwise", ("neg [a\nb]",), "fn a() {}\n", 10, 80, 0.0),
]
UNTIMED = [report._replace(seconds=None) for report in TIMED]


def cells(table):
    return [" ".join(line.split()) for line in table.splitlines()]


def test_a_timed_table_has_rates_and_the_slowest_first():
    assert cells(profiling.table(TIMED)) == [
        "# kernel ms share GFLOP/s GB/s operators",
        "1 matmul 3.000 75.0% 2.0 1.0 matmul [head], add",
        "0 elementwise 1.000 25.0% 0.0 2.0 relu",
        r"2 elementwise 0.000 0.0% 0.0 0.0 neg [a\nb]",
        "total 4.000 100.0% 1.5 1.3",
    ]
    assert cells(profiling.table(TIMED, top=1))[2:] == ["2 more 1.000 25.0% 0.0 2.0", "total 4.000 100.0% 1.5 1.3"]


def test_an_untimed_table_keeps_the_order():
    assert cells(profiling.table(UNTIMED))[:2] == ["# kernel MFLOP MB operators", "0 elementwise 0.001 2.000 relu"]
    assert cells(profiling.table([]))[1] == "total 0.000 0.000"


def test_many_operators_are_abridged():
    report = UNTIMED[0]._replace(operators=tuple(f"Add /layer/{i}" for i in range(20)))
    assert cells(profiling.table([report]))[1].endswith("Add x20 (to /layer/19)")


def test_a_trace_lays_kernels_end_to_end():
    events = profiling.chrome_trace(TIMED, start=1)
    assert [(x["name"], x["ph"], round(x["ts"]), round(x["dur"])) for x in events] == [
        ("relu", "X", 1_000_000, 1000),
        ("matmul, add", "X", 1_001_000, 3000),
        ("neg", "X", 1_004_000, 0),
    ]
    with pytest.raises(ValueError, match="needs times"):
        profiling.chrome_trace(UNTIMED)


def test_each_shader_is_listed_once():
    assert profiling.wgsl(TIMED) == "// kernel 0, 2\nfn a() {}\n\n// kernel 1\nfn b() {}\n"
