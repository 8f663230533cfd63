"""Loads, stores and sums for a vector of lanes, of which a mask says which are at work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from undertow.engines.cpu.kernels.loops import AS_WRITTEN
from undertow.engines.llvm.assembler import Assembler, Buffer, literal, memory_type, register_type
from undertow.engines.llvm.lanes import Lanes
from undertow.engines.schedule.trips.costs import NEAR
from undertow.ir.nodes import DType


@dataclass(frozen=True)
class Places:
    """An element for each lane: a constant `step` apart from the first on, or at `offsets`."""

    first: Buffer
    step: int | None
    offsets: str = ""


def _suffix(type: str) -> str:
    return {"double": "f64", "float": "f32"}.get(type, type)


class Masked(Lanes):
    def __init__(self, scalar: Assembler, lanes: int) -> None:
        super().__init__(scalar, lanes)
        self.mask = "true"

    def typed(self, type: str, value: str) -> str:
        return self.widened(f"{type} {value}")

    def ramp(self, step: int = 1) -> str:
        numbers = ", ".join(f"i64 {step * k}" for k in range(self.lanes))
        return self.scalar.let(f"freeze {self.vector('i64')} <{numbers}>")

    def bits(self, mask: str) -> str:
        packed = self.scalar.let(f"bitcast {self.typed('i1', mask)} to i{self.lanes}")
        return self.scalar.let(f"zext i{self.lanes} {packed} to i64")

    def any(self, mask: str) -> str:
        return self.scalar.let(f"icmp ne i64 {self.bits(mask)}, 0")

    def among(self, condition: str) -> str:
        """The lanes at work in which it holds. What the others computed may be poison."""
        return self.let(f"select i1 {self.mask}, i1 {condition}, i1 false")

    def chosen(self, type: str, new: str, old: str) -> str:
        return self.let(f"select i1 {self.mask}, {type} {new}, {type} {old}")

    def lane(self, type: str, vector: str, number: int | str) -> str:
        return self.scalar.let(f"extractelement {self.typed(type, vector)}, i64 {number}")

    def intrinsic(
        self, returns: str, name: str, *arguments: tuple[str, str], note: str = ""
    ) -> str:
        types = ", ".join(type.partition(" align")[0] for type, _ in arguments)
        self.globals[name] = f"declare {returns} @{name}({types})"
        given = ", ".join(f"{type} {x}" for type, x in arguments)
        if returns == "void":
            self.do(f"call void @{name}({given}){note}")
            return ""
        return self.scalar.let(f"call {returns} @{name}({given}){note}")

    def reduced(self, name: str, type: str, vector: str) -> str:
        """By halves, which fixes the order of a sum."""
        width, parts = self.lanes, [vector]
        while width > 1:
            parts, width = Lanes(self.scalar, width).halves(type, parts[0]), width // 2
            half = Lanes(self.scalar, width) if width > 1 else self.scalar
            if name == "smax":
                parts = [half.call(type, f"llvm.smax.{type}", *(f"{type} {x}" for x in parts))]
            else:
                parts = [half.let(f"{name} {type} {parts[0]}, {parts[1]}")]
        return parts[0]

    def total(self, dtype: DType, vector: str) -> str:
        return self.reduced("fadd" if dtype.kind == "f" else "add", register_type(dtype), vector)

    @contextmanager
    def each_lane(self) -> Iterator[str]:
        """A loop over those at work, in order."""
        scalar, bits = self.scalar, self.bits(self.mask)
        with scalar.repeat(self.lanes, AS_WRITTEN) as lane:
            is_at_work = scalar.let(f"trunc i64 {scalar.let(f'lshr i64 {bits}, {lane}')} to i1")
            with scalar.when(is_at_work):
                yield str(lane)

    def spilled(self, dtype: DType, vector: str | None = None) -> Buffer:
        """The lanes as an array on the stack."""
        slot = self.scalar.slot(self.vector(memory_type(dtype)), align=64)
        buffer = Buffer(slot, dtype, (self.lanes,), (1,))
        self.store(buffer, (), vector or literal(0, dtype))
        return buffer

    def _shuffled(self, type: str, count: int, vector: str, chosen: Iterable[int]) -> str:
        """A choice of `count` or more gives zero."""
        return self.shuffled(type, vector, "zeroinitializer", chosen, count)

    def _span(self, places: Places, step: int) -> tuple[str, list[int], list[int]]:
        """The lowest address, each lane's place from there, and each place's lane."""
        lowest, type = min(step * (self.lanes - 1), 0), memory_type(places.first.dtype)
        start = self.scalar.offset(places.first.pointer, type, lowest, inbounds=False)
        own = [step * k - lowest for k in range(self.lanes)]
        count = abs(step) * self.lanes
        return start, own, [own.index(k) if k in own else self.lanes for k in range(count)]

    def _pointers(self, places: Places) -> tuple[str, str]:
        offsets = places.offsets if places.step is None else self.ramp(places.step)
        first, vector = places.first, self.typed("i64", offsets)
        address = f"getelementptr {memory_type(first.dtype)}, ptr {first.pointer}, {vector}"
        return f"{self.vector('ptr')} align {first.dtype.itemsize}", self.scalar.let(address)

    def _access(self, places: Places, value: str | None) -> str:
        first, step, lanes = places.first, places.step, self.lanes
        type, mask = memory_type(first.dtype), self.let(f"freeze i1 {self.mask}")
        if step and abs(step) <= NEAR:
            start, own, owners = self._span(places, step)
            count, address = len(owners), (f"ptr align {first.dtype.itemsize}", start)
            mask = self._shuffled("i1", lanes, mask, owners)
            value = value and self._shuffled(type, lanes, value, owners)
            name = f"{'store' if value else 'load'}.v{count}{_suffix(type)}.p0"
        else:
            count, address, own = lanes, self._pointers(places), [*range(lanes)]
            name = f"{'scatter' if value else 'gather'}.v{lanes}{_suffix(type)}.v{lanes}p0"
        name, whole, masking = (
            f"llvm.masked.{name}",
            f"<{count} x {type}>",
            (f"<{count} x i1>", mask),
        )
        if value:
            return self.intrinsic("void", name, (whole, value), address, masking, note=first.tag)
        rest = whole, "zeroinitializer"
        found = self.intrinsic(whole, name, address, masking, rest, note=first.tag)
        return self._shuffled(type, count, self.scalar.fence(whole, found), own)

    def gather(self, places: Places) -> str:
        if places.step == 0:
            return self.load(replace(places.first, strides=(0,)))
        found = self._access(places, None)
        return self.let(f"icmp ne i8 {found}, 0") if places.first.dtype.kind == "b" else found

    def scatter(self, places: Places, value: str) -> None:
        is_bool = places.first.dtype.kind == "b"
        type = register_type(places.first.dtype)
        self._access(
            places, self.let(f"zext i1 {value} to i8" if is_bool else f"freeze {type} {value}")
        )
