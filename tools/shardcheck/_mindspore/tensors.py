"""Between MindSpore's tensors and NumPy's arrays."""

from __future__ import annotations

import hashlib
from typing import Any

import mindspore
import numpy as np

from shardcheck.model.program import numpy_dtype

_BFLOAT16 = numpy_dtype("bfloat16")


def to_numpy(value: Any, *, copy: bool = True) -> Any:
    """Every tensor in a value as an array. Lists become tuples."""
    if isinstance(value, (tuple, list)):
        return tuple(to_numpy(item, copy=copy) for item in value)
    if isinstance(value, dict):
        return to_numpy(list(value.values()), copy=copy)
    if not isinstance(value, mindspore.Tensor):
        return value
    array = value.asnumpy()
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


def fingerprint(value: Any) -> bytes:
    array = value.asnumpy() if isinstance(value, mindspore.Tensor) else np.asarray(value)
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
