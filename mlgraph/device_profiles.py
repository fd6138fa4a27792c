"""What is known of a GPU's speed, as plain data: a profile for each family, which `mlgraph tune` can refit.

Any profile gives right results on any device. Only NVIDIA's was fitted to timings, on an H100 and an H200. The others
hold what that family's shader compiler builds without spilling registers, with rates scaled to its peak.
"""

from __future__ import annotations

import re
from typing import NamedTuple, TypeAlias

# A workgroup's rows, columns and step along the sum, then the rows and columns of a thread or subgroup.
ProductTile: TypeAlias = tuple[int, int, int, int, int]
# The tiles that may be used, each with the multiply-adds a microsecond that one core makes with it.
Rates: TypeAlias = tuple[tuple[ProductTile, int], ...]
# A workgroup's queries, the keys of one step, and the threads that share each four queries.
AttentionTile: TypeAlias = tuple[int, int, int]


class Costs(NamedTuple):
    """A model of a product's time."""

    rates: Rates
    # Starting and finishing a workgroup costs as much as this much more depth.
    overhead_depth: float = 21.0
    # And this much more for each sum of a thread or subgroup, since more registers leave fewer threads to hide it.
    overhead_per_sum: float = 0.0
    # In microseconds: waiting for a step's loads, one more dispatch, and a core storing and reloading a partial sum.
    step_latency: float = 0.44
    dispatch: float = 4.0
    partial_sum: float = 9e-5


_PRODUCT_RATES: dict[ProductTile, int] = {
    (128, 128, 16, 8, 8): 178_000,
    (64, 128, 16, 8, 8): 182_000,
    (128, 64, 16, 8, 8): 174_000,
    (64, 64, 16, 8, 4): 169_000,
    (64, 32, 16, 4, 4): 150_000,
    (32, 64, 32, 4, 4): 141_000,
    (32, 32, 32, 4, 4): 122_000,
}
# Where both sides are quantised in blocks.
_BLOCK_RATES: dict[ProductTile, int] = {
    (64, 128, 64, 8, 8): 312_000,
    (64, 64, 64, 8, 4): 290_000,
    (32, 64, 64, 4, 4): 250_000,
    (16, 128, 64, 4, 4): 220_000,
}
# For GPUs with fewer registers: one more tile for products, and those of attention that takes heads in slices.
_LEAN_RATES: dict[ProductTile, int] = {(64, 64, 16, 4, 4): 155_000}
_SLICED_TILES = ((128, 16, 8), (64, 32, 16), (32, 64, 32), (16, 128, 64))
# These tiles are counted in matrices.
_MATRIX_RATES: dict[ProductTile, int] = {
    (8, 12, 2, 4, 3): 1_170_000,
    (8, 8, 2, 4, 4): 1_120_000,
    (8, 8, 2, 4, 2): 1_030_000,
    (8, 6, 4, 2, 3): 940_000,
    (8, 6, 2, 4, 3): 900_000,
    (4, 8, 2, 2, 4): 890_000,
    (8, 4, 2, 4, 2): 880_000,
    (4, 4, 2, 2, 2): 820_000,
    (4, 4, 4, 2, 2): 640_000,
    (16, 2, 2, 4, 2): 600_000,
    (8, 2, 2, 2, 2): 490_000,
    (8, 1, 2, 2, 1): 300_000,
}
_MATRIX_BLOCK_RATES: dict[ProductTile, int] = {
    (8, 8, 4, 4, 2): 950_000,
    (8, 8, 2, 4, 4): 900_000,
    (4, 8, 4, 2, 4): 660_000,
    (4, 4, 4, 2, 2): 560_000,
    (1, 8, 4, 1, 2): 330_000,
}


class Profile(NamedTuple):
    """The defaults are those of a large NVIDIA GPU."""

    family: str
    # How many workgroups it takes to give every core one. WebGPU does not say, so it is a guess until measured.
    cores: int = 132
    # The 32-bit values that a thread may keep at once, addresses and temporaries included.
    registers: int = 256
    products: Costs = Costs(tuple(_PRODUCT_RATES.items()))
    matrix_products: Costs = Costs(tuple(_MATRIX_RATES.items()), 150.0, 0.027, dispatch=6.0, partial_sum=7.5e-5)
    # More tiles for each, for weights that are quantised in blocks. The first need fast packed dot products.
    block_rates: Rates = tuple(_BLOCK_RATES.items())
    matrix_block_rates: Rates = tuple(_MATRIX_BLOCK_RATES.items())
    # The numbers of parts in which a product's sum may be split.
    splits: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12, 16, 24)
    # Those that suit large problems come first.
    attention_tiles: tuple[AttentionTile, ...] = ((64, 64, 8), (32, 64, 16), (32, 32, 8), (16, 16, 8), (8, 8, 8))
    # Whether attention takes each head a slice at a time, which needs far fewer registers and other tiles.
    slices_attention: bool = False

    @property
    def rolls_loops(self) -> bool:
        """A driver unrolls a short loop and starts all its loads at once, which takes more registers than most have."""
        return self.registers < 256


def _modest(family: str, cores: int, registers: int, speed: float, *, sums: int, has_byte_dots: bool) -> Profile:
    """For a GPU with fewer registers than NVIDIA's, a core `speed` times as fast, and room for `sums` in a thread."""

    def fitting(rates: dict[ProductTile, int]) -> Rates:
        return tuple((tile, round(rate * speed)) for tile, rate in rates.items() if tile[3] * tile[4] <= sums)

    products = Costs(fitting(_PRODUCT_RATES | _LEAN_RATES), step_latency=0.7, dispatch=8.0, partial_sum=2e-4)
    blocks = fitting(_BLOCK_RATES) if has_byte_dots else ()
    return Profile(
        family, cores, registers, products, block_rates=blocks, attention_tiles=_SLICED_TILES, slices_attention=True
    )


FAMILIES = {
    profile.family: profile
    for profile in (
        Profile("nvidia"),
        _modest("amd", 24, 128, 1.4, sums=64, has_byte_dots=True),
        _modest("amd-gcn", 32, 64, 0.35, sums=32, has_byte_dots=False),
        _modest("intel", 6, 64, 0.7, sums=32, has_byte_dots=True),
        _modest("intel-hd", 3, 64, 0.3, sums=16, has_byte_dots=False),
        _modest("intel-arc", 24, 64, 1.0, sums=32, has_byte_dots=True),
        _modest("apple", 10, 64, 0.7, sums=32, has_byte_dots=False),
        _modest("other", 4, 64, 0.5, sums=32, has_byte_dots=False),
        Profile("software", 4),
    )
}

# The makers' numbers on the PCI bus.
NVIDIA, AMD, _INTEL, _APPLE = 0x10DE, 0x1002, 0x8086, 0x106B
# Metal and OpenGL may give no vendor's number, so the name counts too.
_VENDORS = {
    "nvidia": (NVIDIA, "nvidia|geforce"),
    "amd": (AMD, r"\bamd\b|radeon"),
    "intel": (_INTEL, r"\bintel\b"),
    "apple": (_APPLE, r"\bapple\b"),
}
# The usual cores of the models whose names say how large they are.
_CORES_BY_NAME = {
    "nvidia": {r"\bgtx?\b|\bmx ?\d|rtx \d\d50": 20, r"rtx \d\d60": 30, r"rtx \d\d70": 48, r"rtx \d\d80": 72},
    "apple": {r"\bpro\b": 16, r"\bmax\b": 32, r"\bultra\b": 64},
}
_INTEGRATED_CORES = {"nvidia": 16, "amd": 6, "amd-gcn": 8}
# The names of GPUs from before RDNA and before Xe. A processor's plain "Radeon Graphics" may be either, so it counts.
_GCN = r"vega|polaris|\brx [45]\d\d\b|\br[579] |radeon vii|radeon(\(tm\))? graphics|renoir"
_BEFORE_XE = r"hd graphics(?! 7\d\d\b)|iris\S* (plus|pro|graphics)"


def default_profile(vendor_id: int, name: str, kind: str) -> Profile:
    """The profile of an adapter's family. `kind` is DiscreteGPU, IntegratedGPU, CPU or Unknown."""
    profile = FAMILIES[family := _family(vendor_id, name := name.casefold(), kind)]
    usual = _INTEGRATED_CORES.get(family, profile.cores) if kind == "IntegratedGPU" else profile.cores
    by_name = (cores for pattern, cores in _CORES_BY_NAME.get(family, {}).items() if re.search(pattern, name))
    return profile._replace(cores=next(by_name, usual))


def _family(vendor_id: int, name: str, kind: str) -> str:
    if kind == "CPU":
        return "software"
    makers = (maker for maker, (number, words) in _VENDORS.items() if vendor_id == number or re.search(words, name))
    match maker := next(makers, "other"):
        case "amd" if re.search(_GCN, name):
            return "amd-gcn"
        case "intel" if kind == "DiscreteGPU":
            return "intel-arc"
        case "intel" if re.search(_BEFORE_XE, name):
            return "intel-hd"
    return maker
