"""Our reading of wgpu's C header against cffi's own."""

from importlib import resources

import cffi
import pytest
from cffi import cparser

from mlgraph.gpu import header

TRAITS = ("fldnames", "fldtypes", "fldbitsize", "fldquals", "enumerators", "enumvalues", "args", "result")


@pytest.fixture(scope="module")
def parsers():
    source = resources.files("wgpu.resources").joinpath("combined_header.h").read_text()
    both = header.Parser(), cparser.Parser()
    for parser in both:
        parser.parse(source)
    return both


def described(parser):
    return {
        key: (repr(declared), qualifiers, [repr(getattr(declared, trait, None)) for trait in TRAITS])
        for key, (declared, qualifiers) in parser._declarations.items()
    }


def test_every_declaration_and_constant_is_as_cffi_reads_it(parsers):
    ours, theirs = parsers
    assert described(ours) == described(theirs)
    assert ours._int_constants == theirs._int_constants


@pytest.mark.parametrize(
    "name",
    ["WGPUBuffer", "WGPULimits *", "WGPUChainedStruct * ", "WGPUAdapter[]", "uint32_t[1]", "void(WGPUBool, void *)"],
)
def test_a_type_is_named_as_cffi_names_it(parsers, name):
    ours, theirs = parsers
    assert repr(ours.parse_type(name)) == repr(theirs.parse_type(name))


def test_declarations_in_other_forms_are_read_as_well():
    source = """// Cleaned version of webgpu.h
typedef enum WGPUKind { WGPUKind_First, WGPUKind_Second = 1 << 4 } WGPUKind;
typedef struct WGPUOdd {
unsigned int count;
long long * * pointers;
} WGPUOdd;
unsigned wgpuOddCount(WGPUOdd const * odd, long long);
"""
    ours, theirs = header.Parser(), cparser.Parser()
    ours.parse(source)
    theirs.parse(source)
    assert described(ours) == described(theirs)


def test_other_libraries_that_load_meanwhile_are_left_to_cffi():
    with header.read_quickly():
        meanwhile = cffi.FFI()
    meanwhile.cdef("typedef struct { unsigned short pair[2]; } other;")
    assert meanwhile.sizeof("other") == 4
    assert type(cffi.FFI()._parser) is not header.Parser
