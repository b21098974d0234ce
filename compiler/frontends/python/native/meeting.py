"""Where paths meet: from the values that each leaves to tensors, and from those to values again."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.complex.values import Complex
from fusetune.compiler.frontends.numpy.memory import Storage
from fusetune.compiler.frontends.numpy.orders import axis_order, dense_order, dense_strides
from fusetune.compiler.frontends.numpy.recording import builder
from fusetune.compiler.frontends.numpy.tracer import Kind, TracedArray, Tracer, fresh
from fusetune.compiler.frontends.python.native import forms
from fusetune.compiler.frontends.python.native.aliases import (
    GAPPED,
    PART,
    RESULT,
    Aliasing,
    Tagged,
    give_back,
    part_ways,
)
from fusetune.compiler.frontends.python.native.forms import LOST, Form, Path, Picture
from fusetune.compiler.frontends.python.native.scopes import NUMBERS, Inside, Scopes, all_cases
from fusetune.compiler.frontends.python.recording.values import Either, current, leaves
from fusetune.compiler.frontends.python.syntax.world import (
    NOTHING,
    UNBOUND,
)
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow_builder import known_number
from fusetune.compiler.ir.scalar import select

_MOST_CASES = 6


class Meeting(Scopes):
    def picture(self, value: Any, scope: Inside | None, symbols: Collection[str]) -> Picture:
        """`symbols` are the local ones that outlive the scope."""
        value, again = current(value), partial(self.picture, scope=scope, symbols=symbols)
        if type(value) is Either or value is NOTHING:
            tag = None if value is NOTHING else self.traced(value.tag)
            return Picture(None, [*map(again, () if value is NOTHING else value.cases)], tag)
        if type(value) is tuple:
            parts = list(map(again, value))
            return Picture(forms.Items(tuple(each.form for each in parts)), parts)
        kind, value = self.kind(value), current(value)
        if kind in NUMBERS and self.is_fixed(value):
            is_held = kind is not int or abs(value) < 1 << 62
            return Picture(forms.fixed(value, kind if is_held else None))
        tracer = self.traced(value) if kind in NUMBERS or kind is np.ndarray else None
        if tracer is None:
            is_good = scope is None or value is UNBOUND or self.outlives(value, scope)
            return Picture(forms.fixed(value if is_good else LOST))
        if kind in NUMBERS:
            return Picture(forms.Number(kind), tracer)
        names = {name for size in tracer.dims for name in ix.variables(size)}.difference(symbols)
        is_local = any(self.recording.builder.is_local(ix.variable(name)) for name in names)
        if (
            is_local
            or type(tracer) not in (Tracer, Complex)
            or any(n.is_stale for n in tracer.storages)
        ):
            return Picture(forms.fixed(LOST))
        return Picture(
            forms.Tensor.of(tracer), self._origins.tagged(value, tracer, self.is_original(value))
        )

    def either(self, tag: Value, cases: Sequence[Any]) -> Either:
        return Either(self.untraced(fresh(tag, Kind.PYTHON)), tuple(cases))

    def _picture_of(
        self, state: Mapping[str, Any], name: str, scope: Inside | None, symbols: Collection[str]
    ) -> Picture:
        # Only a path that has not returned can have spoiled a result.
        for case in all_cases(state[RESULT], in_tuples=True) if name == RESULT else ():
            is_joined = self.kind(case) is np.ndarray and self.is_unknown(case)
            for storage in self.traced(case).storages if is_joined else ():
                storage.is_stale &= storage not in self._results
        return self.picture(self._in(state, name), scope, symbols)

    def _joined(self, *given: Form) -> Form:
        if len(form := forms.joined(*given)) > _MOST_CASES:
            self.refuse("a variable takes values of too many kinds")
        return form

    def _received(
        self,
        carried: Mapping[str, Form],
        written: Sequence[Storage],
        values: Sequence[Value],
        aliasing: Aliasing,
    ) -> dict[str, Any]:
        """The variables that these tensors carry. The storages get theirs."""
        rest, arrays, found = list(values), list[tuple[Path, Tagged]](), {}
        for storage in reversed(written):
            storage.hold(forms.in_axis_order(rest.pop(), _order(storage)))
        eithers: dict[Path, Either] = {}

        def tensor(path: Path, tracer: TracedArray, tag: Value) -> Any:
            aliasing.link(path, tracer, arrays)
            self._results |= tracer.storages if path[0] == RESULT else set()
            arrays.append((path, tagged := Tagged(tracer, tag, aliasing.origins[path])))
            self._origins.joined[tracer.parts[0].storage] = tagged
            if self.scopes:
                return self.untraced(tracer)
            for storage in tracer.storages if tracer.layout else ():  # or it is an original
                storage.strides = dense_strides(
                    tracer.dims, axis_order(tracer.dims, tracer.layout or ())
                )
            eithers[path] = self._as_it_was(tagged, bool(aliasing.rotation(path)), carried)
            return eithers[path]

        for name, form in carried.items():
            count = len(forms.slots_of(form))
            own, rest = rest[:count], rest[count:]
            found[name] = (
                forms.decoded(form, own, (name,), self.untraced, tensor, self.either)
                if form
                else NOTHING
            )
        for paths in {tuple(aliasing.rotation(path)): None for path in eithers}:
            numbers = sorted(aliasing.origins[paths[0]]) if paths else []
            originals = {number: self._origins.originals[number][1] for number in numbers}
            members = [each for path, each in arrays if path in paths]
            if any(n.is_stale for each in originals.values() for n in each.storages):
                if (
                    not all(_has_one_case(carried[path[0]], path[1:]) for path in paths)
                    or len(forms.joined(*((forms.Tensor.of(n.tracer),) for n in members))) > 1
                ):
                    self.refuse("it swaps arrays of different kinds")
                give_back(members, originals)
        return found

    def _as_it_was(self, array: Tagged, only_rotates: bool, carried: Collection[str]) -> Any:
        """After the outermost loop or branch: the array, or the original that it may still be."""
        recording, (tracer, tag, origins) = self.recording, array
        assert isinstance(tag, Value)
        if (known := known_number(recording.builder, tag)) is not None:
            for number in origins - {known, PART} if known != PART % (1 << 64) else ():
                if number >= 0:
                    part_ways(tracer, self._origins.originals[number][1])
            origins = origins & {known, GAPPED}
        variables = [v for f in self.frames[:-1] for v in f.variables.values()]
        variables += [v for name, v in self.stored.items() if name not in carried]
        variables += [v for name, v in self.frames[-1].variables.items() if name not in carried]

        def is_seen(value: Any, original: TracedArray) -> bool:
            is_held = any(each is value for held in variables for each in leaves(held))
            is_sound = not any(each.is_stale for each in original.storages)
            is_visible = any(map(recording.is_visible, original.storages))
            is_visible |= dense_order(original) is None  # a copy would have another layout
            return only_rotates or (recording.has_fallback and is_sound and (is_held or is_visible))

        originals = self._origins.originals
        seen = [
            n for n in sorted(origins) if n >= 0 and PART not in origins and is_seen(*originals[n])
        ]
        cases = [originals[number][0] for number in seen]
        if len(seen) < len(origins) or not seen:
            is_exact = GAPPED not in origins
            cases.append(self.untraced(tracer) if is_exact or not recording.has_fallback else LOST)
        for number in seen:
            part_ways(tracer, originals[number][1])
        if len(cases) == 1:
            return cases[0]

        def position(body: Any, element: Any) -> Any:
            found = body.constant(len(cases) - 1, DType.I64)
            for place, number in enumerate(seen):
                found = select(element.equals(number), place, found)
            return found

        return self.either(recording.builder.elementwise((), [tag], position), cases)


def carriers(
    pictures: Mapping[str, Picture], carried: Mapping[str, Form], written: Sequence[Storage]
) -> list[Value]:
    rows = (
        forms.filled(forms.encoded(pictures[name], form), form) for name, form in carried.items()
    )
    values = [value for row in rows for value in row]
    return values + [builder().dense(packed(each)) for each in written]


def _has_one_case(form: Form, positions: Sequence[int]) -> bool:
    """On the way through its tuples. In any other case, an array's tensors would hold nothing."""
    if len(form) != 1 or not isinstance(form[0], forms.Items):
        return len(form) == 1
    return _has_one_case(form[0].forms[positions[0]], positions[1:])


def packed(storage: Storage) -> Value:
    return forms.in_memory_order(storage.peek(()), _order(storage))


def _order(storage: Storage) -> Sequence[int]:
    strides = storage.strides
    return range(len(storage.shape)) if strides is None else axis_order(storage.shape, strides)


def is_live(name: str, live: Collection[str] | None) -> bool:
    """Our own variables are unknown to the liveness of the source."""
    return live is None or name in live or "." in name or " " in name


def is_same(one: Any, other: Any) -> bool:
    return current(one) is current(other)
