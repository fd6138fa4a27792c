"""Which definitions a shader is given."""

import re

from mlgraph.compiler.wgsl import library
from mlgraph.shader_compilers import ANY_DRIVER


def defined(source):
    return re.findall(r"^(?:fn|const) (\w+)", library.definitions(source, ANY_DRIVER), re.MULTILINE)


def test_a_shader_gets_what_it_calls_and_nothing_else():
    assert defined("let y = exp(my_f32_exp(x));") == []
    assert defined("f32_is_nan(x)") == ["F32_SIGN", "F32_INFINITY", "f32_bits", "f32_abs_bits", "f32_is_nan"]


def test_definitions_come_once_and_in_one_order():
    names = defined("f32_pow(u64_mul(f32_exp(f32_pow(")
    assert names == defined("f32_exp(u64_mul(f32_pow(")
    assert len(names) == len(set(names))
