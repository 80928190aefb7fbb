"""Pickling in which large arrays travel as files, which the receiver maps.

So the caller never reads them, and equal ones, such as those of replicas, exist once.
"""

from __future__ import annotations

import copyreg
import os
import pickle
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from shardcheck.model import resources
from shardcheck.model.layout import Array, Shape, bytes_of, digest, fresh_zeros

# Each mapping holds a file descriptor, so there must not be thousands.
_LARGE = 4 << 20
_by_content: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()
_files: dict[int, Path] = {}


def answer(value: object, folder: Path) -> bytes:
    """In a worker, whose `folder` lies in the server's, and lasts until this is loaded."""

    def written(array: Array) -> Any:
        path = folder / digest(array).hex()
        try:
            path.write_bytes(bytes_of(array))
        except OSError:
            raise resources.disk_full() from None
        return _adopted, (path, array.dtype, array.shape)

    return _pickled(value, written)


def request(value: object) -> bytes:
    """In the caller, which must keep `value` until the worker has loaded this."""

    def named(array: Array) -> Any:
        path = _files.get(id(array))
        if path and path.exists():  # it goes with its server
            return _mapped, (path, array.dtype, array.shape)
        return array.__reduce_ex__(5)

    return _pickled(value, named)


def _pickled(value: object, large: Callable[[Array], Any]) -> bytes:
    def reduced(array: Array) -> Any:
        if array.nbytes < _LARGE or array.dtype.hasobject:
            return array.__reduce_ex__(5)
        if id(array) in _files or array.dtype.kind == "c" or array.view(f"u{array.itemsize}").any():
            return large(array)
        return fresh_zeros, (array.shape, array.dtype)

    parts: list[bytes] = []  # a growing buffer would copy them again and again
    pickler = pickle.Pickler(SimpleNamespace(write=parts.append), 5)
    pickler.dispatch_table = {**copyreg.dispatch_table, np.ndarray: reduced}
    pickler.dump(value)
    return b"".join(parts)


def _mapped(path: Path, dtype: Any, shape: Shape) -> Array:
    return np.asarray(np.memmap(path, np.uint8, "c")).view(dtype).reshape(shape)


def _adopted(path: Path, dtype: Any, shape: Shape) -> Array:
    if (array := _by_content.get((path.name, dtype, shape))) is None:
        kept = path.parents[1] / uuid.uuid4().hex
        os.link(path, kept)
        array = _by_content[path.name, dtype, shape] = _mapped(kept, dtype, shape)
        _files[id(array)] = kept
        weakref.finalize(array, _forget, id(array)).atexit = False
    return array


def _forget(key: int) -> None:
    _files.pop(key).unlink(missing_ok=True)
