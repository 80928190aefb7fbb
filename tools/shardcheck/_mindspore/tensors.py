"""Between MindSpore's tensors and NumPy's arrays."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterable
from typing import Any

import mindspore
import numpy as np

from shardcheck._mindspore import dtensors
from shardcheck.model.layout import digest
from shardcheck.model.program import TensorType, Type, numpy_dtype
from shardcheck.model.requirements import version

_BFLOAT16 = numpy_dtype("bfloat16")
# A script gets another, which copies as a card does.
_asnumpy = mindspore.Tensor.asnumpy
# 2.7 does not on a CPU, but there an assignment does write through a view.
_SHOWS_MEMORY = version("mindspore")[1] >= (2, 8)


def to_numpy(value: Any, *, copy: bool = True) -> Any:
    """Every tensor in a value as an array. Lists become tuples."""
    if isinstance(value, (tuple, list)):
        return tuple(to_numpy(item, copy=copy) for item in value)
    if isinstance(value, dict):
        return to_numpy(list(value.values()), copy=copy)
    if not isinstance(value, mindspore.Tensor):
        return value
    array = _asnumpy(value)
    if value.dtype == mindspore.bfloat16:  # MindSpore may bring a NumPy type of its own for it
        return np.frombuffer(array.tobytes(), _BFLOAT16).reshape(array.shape)
    return np.array(array, copy=copy)


def to_tensor(value: Any, *, copy: bool = True) -> Any:
    """Every array in a value as a tensor. Without `copy`, the two may share their memory."""
    if isinstance(value, tuple):
        return tuple(to_tensor(item, copy=copy) for item in value)
    if isinstance(value, np.dtype):
        return getattr(mindspore, "bool_" if value.name == "bool" else value.name)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == _BFLOAT16:
        return mindspore.Tensor(np.array(value, np.float32), mindspore.bfloat16)
    return (mindspore.Tensor if copy else mindspore.Tensor.from_numpy)(np.asarray(value, order="C"))


def initialised(parameter: Any) -> Any:
    """A Parameter that has its values. A DTensor would offer the `init_data` of a Tensor."""
    return mindspore.Parameter.init_data(parameter, set_sliced=parameter.sliced)


def fingerprint(value: Any) -> bytes:
    return digest(np.asarray(to_numpy(value, copy=False)))


def type_of(value: Any) -> Type:
    if isinstance(value, tuple):
        return tuple(type_of(item) for item in value)
    return TensorType(value.dtype.name, value.shape) if isinstance(value, np.ndarray) else None


def is_view(tensor: Any) -> bool:
    tensor = dtensors.local(tensor)
    if not tensor.is_contiguous():
        return True
    return _SHOWS_MEMORY and tensor.untyped_storage().size() > tensor.nbytes


def overwrite(tensor: Any, values: Any) -> None:
    """Writes to the tensor's memory. On a CPU, MindSpore's own calls lose a write into a view."""
    tensor = dtensors.local(tensor)
    dtype = to_numpy(tensor, copy=False).dtype  # this also makes a lazy tensor allocate
    if tensor.size and not _SHOWS_MEMORY:
        with mindspore._no_grad():
            tensor[...] = to_tensor(np.asarray(values, dtype).reshape(tensor.shape))
    elif tensor.size:
        storage, size = tensor.untyped_storage(), dtype.itemsize
        memory = (ctypes.c_char * storage.size()).from_address(storage.data_ptr())
        strides = [step * size for step in tensor.stride()]
        target: Any = np.ndarray(
            tensor.shape, dtype, memory, tensor.storage_offset() * size, strides
        )
        target[...] = np.reshape(values, tensor.shape)


def copy_views(among: Iterable[Any]) -> None:
    """The compiler would make a view that a graph captures contiguous, on a card that is not there.

    One that was an input of eager gradients refuses.
    """
    for item in among:
        plain = type(item) is mindspore.Tensor and not item.has_init
        if plain and item.dtype != mindspore.qint4x2 and all((n or 0) > 0 for n in item.shape):
            with contextlib.suppress(RuntimeError):
                if is_view(item):
                    item.assign_value(to_tensor(to_numpy(item)))


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """With each tensor in it changed."""
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        make = getattr(value, "_make", type(value))  # a namedtuple has it
        return make(mapped(item, change) for item in value)
    return change(value) if isinstance(value, mindspore.Tensor) else value
