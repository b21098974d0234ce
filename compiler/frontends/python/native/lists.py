"""A list that only grows in a loop: its new items are rows of tensors, and join it afterwards."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from fusetune.compiler.frontends.numpy.memory import Storage
from fusetune.compiler.frontends.numpy.recording import builder
from fusetune.compiler.frontends.numpy.tracer import Kind, Tracer, fresh
from fusetune.compiler.frontends.python.native import forms
from fusetune.compiler.frontends.python.native.aliases import NEW
from fusetune.compiler.frontends.python.native.forms import LOST, Form, Items
from fusetune.compiler.frontends.python.native.world import NativeWorld
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.flow_builder import define, write
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.structured import FOREVER, identity_map

FULL = "a list has outgrown its room"
_FIRST_ROOM, _FIRST_BYTES = 1 << 10, 1 << 20  # for a loop whose steps cannot be counted
_GROWTH = 4  # doublings, each time that this was too little


class Growth:
    def __init__(self, world: NativeWorld, target: Any, overflows: int) -> None:
        self.world, self.target, self.overflows = world, target, overflows
        self.form: Form = ()
        self._rooms: dict[Hashable, Index] = {}  # for each place that appends
        self._columns: list[Storage] = []
        with world.recording.outside():
            self._count = Storage(forms.whole_number(0), ())
            self.items = Storage(forms.whole_number(0), ())  # the rival of each array among them

    @property
    def count(self) -> Tracer:
        return fresh(self._count.read(()), Kind.PYTHON)

    def append(self, item: Any, site: Hashable) -> None:
        world = self.world
        picture = world.picture(item, world.scopes[0], ())
        for _, (tracer, _, origins) in picture.arrays(()):
            if origins != {NEW} or any(
                n.rivals or n.birth <= self._step_began() for n in tracer.storages
            ):
                world.refuse("it appends an array that is not new")
            for storage in tracer.storages:
                storage.rival(self.items)
        form = forms.joined(self.form, picture.form)
        if not self._holds_only_data(form):
            world.refuse("it appends what is no number, array or tuple of them")
        rooms = {**self._rooms, site: self._room(form)}
        if (form, rooms) != (self.form, self._rooms):
            self.form, self._rooms, rows = form, rooms, ix.total(rooms.values())
            with world.recording.outside():
                slots = forms.slots_of(form)
                self._columns = [
                    Storage(forms.zeros(kind, (rows, *shape))) for kind, shape in slots
                ]
        row = define(builder(), self.count.value, ix.total(rooms.values()) - 1, FULL)
        for column, value in zip(self._columns, forms.encoded(picture, form), strict=True):
            if value:
                window = row, *identity_map(len(value.shape))
                column.hold(write(builder(), column.read(()), value, window))
        self._count.hold(builder().elementwise((), [self.count.value], lambda _, n: n + 1))

    def last(self) -> Any:
        """Of the new items, of which there is one at least."""
        most = ix.total(self._rooms.values()) - 1
        before = builder().elementwise((), [self.count.value], lambda _, n: n - 1)
        row = define(builder(), before, most, FULL)

        def picked(column: Value) -> Value:
            point = row, *identity_map(len(column.shape) - 1)
            return builder().copy(builder().view(column, column.shape[1:], point))

        def array(_: Any, tracer: Any, tag: Value) -> Any:
            for storage in tracer.storages:
                storage.rival(self.items)
            return self.world.untraced(tracer)

        values = [picked(each.read(())) for each in self._columns]
        return forms.decoded(self.form, values, (), self.world.untraced, array, self.world.either)

    def ending(self) -> list[Any]:
        """The call that gives the list its items: a function and its arguments."""
        if self.items.is_stale:
            self.world.refuse("it changes an array after appending it")
        tracers = (self.count, *(fresh(n.read(()), is_row_major=True) for n in self._columns))
        extend = partial(_extend, forms.reader(self.form))
        return [extend, self.target, *map(self.world.untraced, tracers)]

    def _step_began(self) -> int:
        return max(each.births for each in self.world.scopes if each.steps is not None)

    def _room(self, form: Form) -> Index:
        counts = [each.steps for each in self.world.scopes if each.steps is not None]
        known = [ix.maximum(n, 0) for n in counts if n != FOREVER and not builder().is_local(n)]
        more = 1 << _GROWTH * self.overflows
        if len(known) == len(counts):
            return ix.product(known) * more  # an unrolled loop may append several times
        slots = forms.slots_of(form)
        size = sum(builder().estimate(ix.product(shape)) * kind.itemsize for kind, shape in slots)
        return min(max(_FIRST_BYTES // max(size, 1), 4), _FIRST_ROOM) * more

    def _holds_only_data(self, form: Form) -> bool:
        constants = (each.value for each in form if isinstance(each, forms.Fixed))
        inner = (form for each in form if isinstance(each, Items) for form in each.forms)
        return all(n is not LOST and self.world.is_fixed(n) for n in constants) and all(
            map(self._holds_only_data, inner)
        )


def _extend(read: forms.Reader, target: list[Any], count: int, *columns: Any) -> None:
    if count:
        target += read(columns, count)
