"""The builder, with PyTorch's ways of rearranging a tensor."""

from collections.abc import Sequence

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.structured import Operand, identity_map, loop


class TensorBuilder(ProgramBuilder):
    """PyTorch flattens the operands of a product, and unflattens its result.

    So each reshape remembers its source. A rule that can use that leaves the reshape unread.
    """

    def __init__(self) -> None:
        super().__init__()
        self._reshaped_from: dict[Value, Value] = {}

    def earlier_shapes(self, value: Value) -> list[Value]:
        """`value`, what it is a reshape of, and so on."""
        chain = [value]
        while chain[-1] in self._reshaped_from:
            chain.append(self._reshaped_from[chain[-1]])
        return chain

    def reshape(self, value: Value, shape: Shape) -> Value:
        chain = self.earlier_shapes(value)
        if same := [each for each in chain if each.shape == shape]:
            return same[0]
        if 0 in shape:
            return self.filled(shape, 0, value.dtype)
        for each in reversed(chain):
            if (indices := _split(each.shape, shape)) is not None:
                result = self.view(each, shape, indices)
                break
        else:
            result = super().reshape(chain[-1], shape)
        if result.id > value.id:
            self._reshaped_from[result] = value
        return result

    def view(self, value: Value, shape: Shape, indices: Shape) -> Value:
        """Views that undo each other give the tensor itself, which reshapes without a copy."""
        source, through = self.through_view(Operand(value, indices))
        return super().view(source, shape, through or ())

    def broadcast(self, value: Value, shape: Shape) -> Value:
        """A size such as `n // 2` may be 1 too. PyTorch then guards that it stays so."""
        indices = (
            0 if size != shape[axis] and self.estimate(size) == 1 else loop(axis)
            for axis, size in enumerate(value.shape, len(shape) - len(value.shape))
        )
        return self.view(value, shape, tuple(indices))

    def permute(self, value: Value, order: Sequence[int]) -> Value:
        shape = tuple(value.shape[axis] for axis in order)
        return self.view(value, shape, tuple(loop(order.index(a)) for a in range(len(order))))

    def resized(self, value: Value, shape: Shape) -> Value:
        """The start of each axis, or all of it under another expression for its size."""
        return self.view(value, shape, identity_map(len(shape)))

    def cast(self, value: Value, dtype: DType) -> Value:
        if dtype == value.dtype:
            return value
        return self.elementwise(value.shape, [value], lambda _, element: element.cast(dtype))

    def filled(self, shape: Shape, number: float, dtype: DType) -> Value:
        return self.elementwise(shape, [], lambda body: body.constant(number, dtype))


def _split(old: Shape, new: Shape) -> Shape | None:
    """The map of a reshape that only splits axes, and adds or drops those of size one."""
    axes = (axis for axis, size in enumerate(new) if size != 1)
    indices = []
    for size in old:
        index: Index = 0
        covered: Index = 1
        while covered != size:
            if (axis := next(axes, None)) is None:
                return None
            index, covered = ix.total([index * new[axis], loop(axis)]), covered * new[axis]
        indices.append(index)
    return tuple(indices)
