"""Pad and Slice on long axes, and with amounts that are fed."""

import numpy as np
import pytest

from tests.onnx.models import Case, Const, check, floats, i64

MODES = pytest.mark.parametrize("mode", ["wrap", "reflect", "edge", "constant"])


def padded(x, pads, mode):
    cropped = x[max(-pads[0], 0) : len(x) - max(-pads[1], 0)]
    return np.pad(cropped, np.maximum(pads, 0), mode)


def padding(mode, inputs, sizes, graphs=None):
    return Case("Pad", inputs, {"mode": mode}, sizes=sizes, expected=lambda x, p: padded(x, p, mode), graphs=graphs)


@MODES
@pytest.mark.parametrize("sizes", [[2_880_000], [3000, 2_880_001]], ids=["fixed", "named"])
def test_a_minute_of_audio_is_padded(gpu, mode, sizes):
    check(gpu, padding(mode, lambda n: [np.arange(n, dtype="f"), Const(i64([2048, 2048]))], sizes, graphs=1))


@pytest.mark.parametrize("mode", ["wrap", "reflect"])
def test_pads_may_be_many_times_the_axis(gpu, mode):
    check(gpu, padding(mode, lambda n, *pads: [floats(n), i64(pads)], [(70_001, 1_000_003, 9), (3, 100_000, 77)], 1))


@MODES
def test_fed_pads_that_crop_need_one_graph(context, mode):
    sizes = [(20, -2, 3), (30, -7, 5), (25, -4, 9)]
    check(context, padding(mode, lambda n, *pads: [floats(n), i64(pads)], sizes, graphs=1))


@pytest.mark.parametrize("sign", [1, -1])
def test_fed_steps_need_one_graph(context, sign):
    def inputs(size, step):
        return [floats(size, 2), *(i64([n]) for n in (*(2, -3)[::sign], 0, sign * step))]

    check(context, Case("Slice", inputs, sizes=[(20, 2), (31, 3), (50, 7), (9, 2**31 - 1)], graphs=1))
