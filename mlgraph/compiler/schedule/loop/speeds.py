"""The model of a core by which a loop's schedules are compared."""

from __future__ import annotations

from typing import NamedTuple

from mlgraph.target import Target


class Speeds(NamedTuple):
    """Times are in the core's cycles. The defaults were fitted to timings on an H100."""

    cycles_per_microsecond: float = 1750
    # What it does in a cycle: instructions of one thread, and words read from its own memory and from the device's.
    instructions: float = 128
    local_words: float = 32
    device_words: float = 19
    # The latter, while all other cores read too.
    contended_words: float = 5
    # The words of weights that stay in its cache from one step to the next.
    cached_words: int = 24 << 10
    # Waiting for a barrier, for a load from the device's memory, and for a function of the last result.
    barrier: float = 80
    load: float = 500
    function: float = 26
    # And for each further load that a thread has in flight with the first.
    next_load: float = 24
    dispatch_microseconds: float = 3.0
    # A submission may hold a thousand launches, and must end well before a watchdog resets the device.
    launch_microseconds: float = 250
    threads: tuple[int, ...] = (64, 256, 512)
    # The loads that a thread has in flight, and the registers that each of 256 threads may fill.
    loads: int = 16
    registers: int = 256


# A workgroup is one vector of a CPU, so its barriers are free. Long code would take seconds to compile.
_SOFTWARE = Speeds(
    cycles_per_microsecond=2500,
    instructions=4,
    local_words=0.5,
    device_words=0.3,
    contended_words=0.3,
    cached_words=0,
    barrier=30,
    load=0,
    function=0,
    next_load=0,
    dispatch_microseconds=20,
    launch_microseconds=2000,
    threads=(8,),
    loads=4,
    registers=0,
)
# The multiply-adds a microsecond of a product's best tile, on the core that the defaults describe.
_USUAL_RATE = 182_000


def speeds_of(target: Target) -> Speeds:
    if target.is_software:
        return _SOFTWARE
    products, usual, unrolled = target.profile.products, Speeds(), target.shader_compiler.most_unrolled
    # More would make Intel's compiler run 16 at a time, with half the registers each.
    most_threads = min(target.workgroup_threads, 4 * target.profile.registers)
    return usual._replace(
        instructions=usual.instructions * max(rate for _, rate in products.rates) / _USUAL_RATE,
        dispatch_microseconds=0.75 * products.dispatch,  # the profile's figure includes a short kernel
        threads=tuple(count for count in usual.threads if count <= most_threads),
        loads=min(usual.loads, 2 * unrolled),
        registers=min(target.profile.registers, 32 * unrolled),
    )
