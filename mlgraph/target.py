"""What the compiler knows of a device."""

from __future__ import annotations

from attrs import evolve, frozen

from mlgraph.device_profiles import FAMILIES, Profile
from mlgraph.shader_compilers import ANY_DRIVER, ShaderCompiler

MAX_WORKGROUPS = 65_535
# llvmpipe silently ends all of a thread's loops after 65,535 iterations in total.
SOFTWARE_ITERATIONS = 60_000
_SMALL_GPU = FAMILIES["nvidia"]._replace(cores=16)


@frozen
class Target:
    """The defaults are WebGPU's guaranteed limits."""

    # What decides among kernels that are all right. The other fields are limits.
    profile: Profile = _SMALL_GPU
    storage_buffers: int = 8
    # The most that one buffer holds, a power of two. A larger tensor is a list of such shards.
    shard_bytes: int = 128 << 20
    workgroup_bytes: int = 16 << 10
    workgroup_threads: int = 256
    # How often one thread may loop.
    max_iterations: int = SOFTWARE_ITERATIONS
    # The side of the float16 products that its matrix units make, or 0 if it has none.
    matrix_side: int = 0
    # The least and most threads that may share one.
    subgroup_sizes: tuple[int, int] = (0, 0)
    # Whether an access outside a buffer is harmless. If not, shaders clamp their own indices.
    is_robust: bool = True
    shader_compiler: ShaderCompiler = ANY_DRIVER

    def with_profile(self, profile: Profile) -> Target:
        return evolve(self, profile=profile)

    @property
    def is_software(self) -> bool:
        """Software drivers run barriers and workgroup memory so slowly that they get kernels with neither."""
        return self.profile.family == "software"

    @property
    def cores(self) -> int:
        return self.profile.cores

    @property
    def work_per_submission(self) -> int:
        """Floating-point operations that are sure to end well before a desktop's watchdog resets the device."""
        return self.cores * 2_000_000_000
