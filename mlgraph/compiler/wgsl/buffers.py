"""Loads and stores of a tensor's elements.

Kernels ask for elements by offset, several at a time. Where the offsets are provably neighbours, they become one
vector access. Kernels may read past the end, and discard what they get. Where the device would not make that
harmless, every access that is not known to be inside is clamped here, so no index can reach outside a buffer.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from mlgraph.compiler.wgsl import types
from mlgraph.compiler.wgsl.levels import Field
from mlgraph.compiler.wgsl.shader import Shader
from mlgraph.ir import dims
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType

# The load spares most of many threads that aim at one word from queueing for it.
_MAXIMUM = "if atomicLoad(&{array}[{i}]) < value {{ atomicMax(&{array}[{i}], value); }}"


class Buffer:
    """One tensor in a shader. It takes a binding for each of its shards that the shader can reach.

    With `sizes`, which must then be fixed, shards beyond the bounds of every offset are left out. With `nbytes`,
    accesses are clamped to that length, rounded up to the 16 bytes to which all buffers are padded.
    """

    def __init__(
        self,
        shader: Shader,
        name: str,
        dtype: DataType,
        shards: int,
        shard_bytes: int,
        sizes: Mapping[str, int] | None,
        nbytes: Dim | None = None,
    ) -> None:
        self.name, self.dtype = name, dtype
        self.reached: set[int] = set()
        self._shader = shader
        self._shards, self._shard_words = shards, shard_bytes // 4
        self._sizes, self._nbytes = sizes, nbytes
        # The words of each kind of load, and whether it is clamped.
        self._loads: set[tuple[int, bool]] = set()
        self._store_width, self._are_stores_clamped = 0, False
        self._is_atomic = False

    @property
    def is_written(self) -> bool:
        return bool(self._store_width)

    def load(self, offsets: Sequence[Dim], *, whole_vectors: bool = False) -> list[str]:
        """With `whole_vectors`, an element comes with its aligned neighbours, for later loads to find."""
        shader, dtype, per_word = self._shader, self.dtype, types.per_word(self.dtype)
        if dtype.bits == 64:
            words = self.load_words([2 * offset + half for offset in offsets for half in (0, 1)])
            return [
                shader.let(f"vec2u({low}, {high})", self.name)
                for low, high in zip(words[::2], words[1::2], strict=True)
            ]
        if per_word == 1:
            return self.load_words(offsets, whole_vectors=whole_vectors)
        words = self.load_words([offset // per_word for offset in offsets], whole_vectors=whole_vectors)
        positions = [p if isinstance(p := offset % per_word, int) else shader.index(p) for offset in offsets]
        values = []
        for word, position in zip(words, positions, strict=True):
            values.append(shader.let(types.unpack(dtype, word, position), self.name))
            if isinstance(position, int) and dtype.bits <= 8:
                shader.known[Field, values[-1]] = Field(word, position * dtype.bits, dtype)
        return values

    def store(self, offset: Dim, values: Sequence[str]) -> None:
        """Store neighbouring elements, which must fill whole words.

        The first store settles how wide all of the shader's are.
        """
        words = types.pack(self.dtype, values)
        first = offset * 2 if self.dtype.bits == 64 else offset // types.per_word(self.dtype)
        width = next(n for n in (4, 2, 1) if len(words) % n == 0 and dims.alignment(first) % n == 0)
        assert width >= self._store_width, "a narrower store would overwrite its neighbours"
        self._store_width = width = self._store_width or width
        for start in range(0, len(words), width):
            self._reach(first + start)
            self._are_stores_clamped |= self._needs_clamp(first + start)
            value = words[start] if width == 1 else f"{self._type(width)}({', '.join(words[start : start + width])})"
            self._shader.line(f"store_{self.name}({self._shader.index((first + start) // width)}, {value});")

    def store_if_greater(self, offset: Dim, value: str) -> None:
        """An atomic maximum of 32-bit integers. The shader may access the buffer in no other way."""
        self._is_atomic = True
        self.store(offset, [value])

    def load_words(self, offsets: Sequence[Dim], *, are_inside: bool = False, whole_vectors: bool = False) -> list[str]:
        """`are_inside` is the caller's promise, where the offsets' bounds do not show it."""
        parts = [dims.split_constant(offset) for offset in offsets]
        wanted, words = set(parts), []
        for base, constant in parts:
            for width in (4, 2, 1):
                start = constant - constant % width
                if dims.alignment(base) % width == 0 and (
                    whole_vectors or all((base, start + k) in wanted for k in range(width))
                ):
                    break
            if (self, base, start, width) not in self._shader.known:
                is_clamped = not are_inside and self._needs_clamp(base + start)
                self._loads.add((width, is_clamped))
                self._reach(base + start)
                call = f"{self._loader(width, is_clamped)}({self._shader.index((base + start) // width)})"
                self._shader.known[self, base, start, width] = self._shader.let(call, self.name)
            vector = self._shader.known[self, base, start, width]
            words.append(vector if width == 1 else f"{vector}.{'xyzw'[constant - start]}")
        return words

    def _needs_clamp(self, word: Dim) -> bool:
        """A clamp costs a product a fifth of its speed."""
        return self._nbytes is not None and not ((word >= 0) is True and (4 * word < self._nbytes) is True)

    def _loader(self, width: int, is_clamped: bool) -> str:
        return f"load_{self.name}_{width}{'_clamped' * is_clamped}"

    def _reach(self, word: Dim) -> None:
        first, last = 0, self._shards - 1
        if self._shards > 1 and self._sizes is not None and (ends := dims.bounds(word)) is not None:
            first, last = (min(max(dims.evaluate(end, self._sizes) // self._shard_words, 0), last) for end in ends)
        self.reached.update(range(first, last + 1))

    def _type(self, width: int) -> str:
        word = types.word_type(self.dtype)
        return word if width == 1 else f"vec{width}{word[0]}"

    def declaration(self, first_binding: int) -> str:
        """The bindings, and the functions through which they are read and written."""
        # A vector's components share a memory location, so the array's element is exactly what one store writes.
        # If nothing is stored, it is what the narrowest load reads.
        element = self._store_width or min(self._loads)[0]
        access = "read_write" if self.is_written else "read"
        array = f"array<atomic<{self._type(1)}>>" if self._is_atomic else f"array<{self._type(element)}>"
        lines = [
            f"@group(0) @binding({first_binding + k}) var<storage, {access}> {self._array(shard)}: {array};"
            for k, shard in enumerate(sorted(self.reached))
        ]
        for width, is_clamped in sorted(self._loads):
            assert width >= element, "a part of a vector would need a run-time index, which `types` forbids"
            parts = (f"{{array}}[{{i}} * {width // element}u + {k}u]" for k in range(width // element))
            value = "{array}[{i}]" if width == element else f"{self._type(width)}({', '.join(parts)})"
            cases = " ".join(self._cases(width, f"return {value};", is_clamped))
            lines.append(f"fn {self._loader(width, is_clamped)}(i: u32) -> {self._type(width)} {{ {cases} }}")
        if self.is_written:
            store = _MAXIMUM if self._is_atomic else "{array}[{i}] = value;"
            cases = " ".join(self._cases(element, f"{store} return;", self._are_stores_clamped))
            lines.append(
                f"fn store_{self.name}(i: u32, value: {self._type(element)}) {{ {cases.removesuffix(' return;')} }}"
            )
        return "\n".join(lines)

    def _array(self, shard: int) -> str:
        return self.name if self._shards == 1 else f"{self.name}_shard{shard}"

    def _cases(self, width: int, statement: str, is_clamped: bool) -> Iterator[str]:
        length, last = self._shard_words // width, max(self.reached)
        for shard in sorted(self.reached):
            index = f"(i - {shard * length}u)" if shard else "i"
            if is_clamped and self._nbytes is not None:
                rest = dims.ceil_div(self._nbytes - 4 * shard * self._shard_words, 16) * (4 // width)
                index = f"min({index}, {self._shader.index((rest if shard == self._shards - 1 else length) - 1)})"
            text = statement.format(array=self._array(shard), i=index)
            yield text if shard == last else f"if i < {(shard + 1) * length}u {{ {text} }}"
