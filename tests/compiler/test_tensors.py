"""Arguments that come through DLPack. PyTorch's own are tried where it is installed."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fusetune
from fusetune.compiler.errors import ArgumentError, FusetuneError

_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_TENSOR_OFFSET = 32  # of the DLTensor in a DLManagedTensorVersioned


class Tensor:
    def __init__(self, array, device_type=1, is_null=False, **attributes):
        self._array, self._device_type, self._is_null = array, device_type, is_null
        vars(self).update(attributes)

    def __dlpack__(self, **options):
        capsule = self._array.__dlpack__(**options)
        fields = _contents(capsule, b"dltensor_versioned") + _TENSOR_OFFSET
        ctypes.c_int32.from_address(fields + 8).value = self._device_type
        if self._is_null:
            ctypes.c_void_p.from_address(fields).value = None
        return capsule

    def __dlpack_device__(self):
        return self._device_type, 0


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def grid():
    return np.arange(24, dtype="f4").reshape(4, 6)


def stored_in(array, start, size):
    storage = SimpleNamespace(data_ptr=lambda: start, nbytes=lambda: size)
    return Tensor(array, untyped_storage=lambda: storage)


def compiled(function):
    return lambda *args: fusetune.compile(function, *args, schedule=fusetune.Schedule())(*args)


def add_to(x, y):
    x += y


@pytest.mark.parametrize("device", [1, 3, 11, 13], ids=["CPU", "CUDA host", "ROCm host", "managed"])
def test_host_memory_needs_no_copy(device):
    x, y = grid(), grid().T.copy().T
    compiled(add_to)(Tensor(x, device), Tensor(y, device))
    assert_array_equal(x, 2 * grid())
    assert_array_equal(fusetune.compile(lambda x: -x, Tensor(y, device))(Tensor(y, device)), -y)


def test_a_sign_that_is_kept_beside_the_memory_counts():
    f, x = compiled(lambda x: x + 1), grid()
    assert_array_equal(f(Tensor(x, is_neg=lambda: False)), 1 + grid())
    assert_array_equal(f(Tensor(x, is_neg=lambda: True)), 1 - grid())
    assert f(Tensor(x[1, 1, ...], is_neg=lambda: True)) == -6


def test_a_write_to_a_negated_view_is_refused_and_not_lost():
    f, x = compiled(add_to), grid()
    for _ in range(2):
        with pytest.raises(FusetuneError, match="read-only"):
            f(Tensor(x, is_neg=lambda: True), grid())
        f(grid(), grid())
    assert_array_equal(x, grid())


UNREADABLE = {
    "gradients": (lambda x: Tensor(x, requires_grad=True), "detach"),
    "on a GPU": (lambda x: Tensor(x, 2, device="cuda:0"), "a Tensor on cuda:0 .* device"),
    "swapped bytes": (lambda x: Tensor(x.astype(">f4")), "cannot read a Tensor"),
    "a null pointer": (lambda x: Tensor(x, is_null=True), "no memory"),
    "freed storage": (lambda x: stored_in(x, 0, 0), "no memory"),
    "short storage": (lambda x: stored_in(x, x.ctypes.data, x.nbytes - 1), "no memory"),
}


@pytest.mark.parametrize(("make", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_tensors_that_cannot_be_read(make, cause):
    with pytest.raises(ArgumentError, match=cause):
        compiled(np.negative)(make(grid()))


def test_tensors_that_just_fit_their_storage():
    x = grid()
    assert_array_equal(compiled(np.negative)(stored_in(x[::-1], x.ctypes.data, x.nbytes)), -x[::-1])
    assert compiled(np.negative)(stored_in(x[:0], 0, 0)).shape == (0, 6)


@pytest.mark.exhaustive
def test_pytorchs_views(torch):
    z = torch.tensor([1 + 2j, 3 + 4j])
    assert compiled(lambda x: x + 1)(z.conj().imag).tolist() == [-1, -3]
    compiled(add_to)(z.imag, torch.ones(2))
    assert z.tolist() == [1 + 3j, 3 + 5j]


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("start", [0, 1])
def test_pytorchs_tensors_without_memory(torch, start):
    """Unchecked, they read as stray values from their start, and as a crash from further on."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    freed = torch.ones(4)[start:]
    freed.untyped_storage().resize_(0)
    fake = FakeTensorMode().from_tensor(torch.ones(4))[start:]
    wrapped = torch._to_functional_tensor(torch.ones(4))[start:]
    for tensor in freed, fake, wrapped, torch._efficientzerotensor(4)[start:]:
        with pytest.raises(ArgumentError, match="no memory"):
            compiled(np.negative)(tensor)
