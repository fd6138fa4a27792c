"""The compilers that a shader may meet after WGSL, and what each needs of it."""

from __future__ import annotations

from typing import NamedTuple


class ShaderCompiler(NamedTuple):
    """The defaults suit any driver of Vulkan or OpenGL."""

    name: str = "driver"
    # Whether it takes every float to be finite, even when its bits are tested or it is made from them.
    has_fast_maths: bool = False
    # Whether a load outside a buffer is harmless, to other loads too.
    is_robust: bool = True
    # Whether pack2x16float is known to round to nearest, and to keep infinities, NaN and subnormals.
    rounds_halves: bool = False
    # Whether it steps through any loop whose count it knows, and so takes time in proportion to that.
    simulates_loops: bool = False
    # Whether it may drop one of two tests of signs, when it knows the ranges of their unsigned operands.
    misjudges_signs: bool = False
    # The most steps of a product's inner loop that are worth writing out.
    most_unrolled: int = 64
    # The threads of a workgroup that is sure to run, however many registers its shader takes.
    most_threads: int = 1024


ANY_DRIVER = ShaderCompiler()
# It guards no buffer, and skips with no error a dispatch whose workgroup does not fit in a core.
METAL = ShaderCompiler("Metal", has_fast_maths=True, is_robust=False, most_threads=256)
# It merges neighbouring loads, so one just before a buffer's start spoils those just after. Its time grows with the
# square of a loop's body.
FXC = ShaderCompiler("FXC", is_robust=False, simulates_loops=True, misjudges_signs=True, most_unrolled=2)
# It marks all arithmetic as fast, for the driver's own compiler, which may merge loads too.
DXC = ShaderCompiler("DXC", has_fast_maths=True, is_robust=False)
