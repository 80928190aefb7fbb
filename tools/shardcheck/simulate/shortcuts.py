"""The commonest operators in NumPy, for their plain uses. MindSpore's kernels do all the rest.

A call into MindSpore takes half a millisecond, and copies its operands and results. A shortcut
declines whatever it might treat otherwise than MindSpore, so errors are always MindSpore's own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shardcheck.model.layout import Array, Shape, rows
from shardcheck.model.program import Node
from shardcheck.simulate import layers
from shardcheck.simulate.kernels import registry


def run(node: Node, arguments: list[Any]) -> Any:
    """None if there is no shortcut for this call."""
    kernel = MOVING.get(node.op) or (_all_float32(arguments) and COMPUTING.get(node.op))
    try:
        with np.errstate(all="ignore"):
            attrs = {**node.attrs, "attrs": node.attrs}
            return registry.call(kernel, arguments, attrs) if kernel else None
    except (TypeError, ValueError, LookupError, AttributeError, NotImplementedError):
        return None


def _all_float32(values: Any) -> bool:
    return all(
        _all_float32(x) if isinstance(x, tuple) else x.dtype == np.float32
        for x in values
        if isinstance(x, (tuple, np.ndarray))
    )


def _reshape(x: Array, shape: Shape) -> Array | None:
    return x.reshape(shape) if x.size and min(shape, default=0) >= -1 else None


def _window(shape: Shape, begin: Shape, end: Shape, strides: Shape) -> tuple[slice, ...]:
    bounds = list(zip(begin, end, strides, shape, strict=True))
    if not all(0 <= first < last <= size and step == 1 for first, last, step, size in bounds):
        raise ValueError("not a plain block")
    return tuple(slice(first, last) for first, last, *_ in bounds)


def _strided_slice(x: Array, begin: Shape, end: Shape, strides: Shape, *masks: int) -> Array | None:
    """A view would keep all of `x` alive."""
    return None if any(masks) else x[_window(x.shape, begin, end, strides)].copy()


def _strided_slice_grad(
    dy: Array,
    shape: Shape,
    *bounds: Shape,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Array | None:
    dx, window = np.zeros(shape, dy.dtype), _window(shape, *bounds)
    masked = begin_mask or end_mask or ellipsis_mask or new_axis_mask or shrink_axis_mask
    if masked or dx[window].shape != dy.shape:
        return None
    dx[window] = dy
    return dx


def _padded(x: Array, padding: Shape, value: float) -> Array:
    """From the last dimension on, and a negative margin cuts."""
    pairs = list(zip(padding[::2], padding[1::2], strict=True))
    margins = [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    grown = np.pad(x, np.maximum(margins, 0), constant_values=value)
    cuts = zip(np.maximum(np.negative(margins), 0), grown.shape, strict=True)
    return grown[tuple(slice(first, size - last) for (first, last), size in cuts)].copy()


def _concat(parts: tuple[Array, ...], axis: int) -> Array | None:
    plain = isinstance(parts, tuple) and all(x.size for x in parts)
    return np.concatenate(parts, axis, casting="no") if plain else None


def _assign(target: Array, value: Array) -> Array | None:
    if (target.shape, target.dtype) != (value.shape, value.dtype):
        return None
    target[...] = value
    return target


def _matmul(x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> Array | None:
    return _products(x, y, transpose_x, transpose_y) if x.ndim == 2 else None


def _products(x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> Array | None:
    """Equal values in equal order are summed alike, so replicas stay equal bit for bit."""
    if min(x.ndim, y.ndim) < 2 or x.shape[:-2] != y.shape[:-2] or not (x.size and y.size):
        return None
    x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
    return (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)


def _reduce_sum(x: Array, axes: Shape, keep: bool, skip_mode: bool) -> Array | None:
    if skip_mode or not isinstance(axes, tuple):
        return None
    total = np.array(x, order="C", copy=False).sum(axes or None, np.float64, keepdims=keep)
    return np.asarray(total, x.dtype)


def _reduce_mean(x: Array, axes: Shape, keep: bool) -> Array | None:
    total = _reduce_sum(x, axes, keep, False)
    return (
        None
        if total is None or not x.size
        else np.asarray(total / np.float32(x.size // total.size))
    )


def _tile(x: Array, repeats: Shape) -> Array | None:
    return np.tile(x, repeats) if len(repeats) == x.ndim and min(repeats, default=0) > 0 else None


def _is_plain(attrs: Any, weight: Shape, wide: Shape, narrow: Shape | None = None) -> bool:
    """MindSpore's kernel works out the padding from the mode, and checks the shapes."""
    f, mode = layers.filter_of(attrs, weight), attrs["pad_mode"].lower()
    axes = zip(wide[2:], f.stride, f.reach, strict=True)
    lacking = [max((-(-size // step) - 1) * step + reach - size, 0) for size, step, reach in axes]
    same = tuple((n // 2, n - n // 2) for n in lacking)
    by_mode = {"pad": f.margins, "same": same, "valid": ((0, 0), (0, 0))}
    made = wide[0], weight[0], *f.narrow_size(wide[2:])
    fits = wide[1] == weight[1] * f.groups and min(*wide, *made) > 0 and narrow in (None, made)
    return fits and min(map(min, f.margins)) >= 0 and f.margins == by_mode[mode]


def _convolution(x: Array, weight: Array, *, attrs: Any) -> Array | None:
    plain = _is_plain(attrs, weight.shape, x.shape)
    return layers.convolution(x, weight, attrs=attrs) if plain else None


def _to_input(dy: Array, weight: Array, shape: Shape, *, attrs: Any) -> Array | None:
    plain = _is_plain(attrs, weight.shape, shape, dy.shape)
    return layers.convolution_to_input(dy, weight, shape, attrs=attrs) if plain else None


def _to_filter(dy: Array, x: Array, shape: Shape, *, attrs: Any) -> Array | None:
    plain = _is_plain(attrs, shape, x.shape, dy.shape)
    return layers.convolution_to_filter(dy, x, shape, attrs=attrs) if plain else None


def _by_channels(x: Array, *vectors: Array) -> bool:
    return x.ndim in (2, 4) and x.size > x.shape[1] and {v.shape for v in vectors} == {x.shape[1:2]}


def _batch_norm(x: Array, *rest: Any) -> Any:
    return layers.batch_norm(x, *rest) if _by_channels(x, *rest[:4]) else None


def _batch_norm_grad(dy: Array, x: Array, *rest: Any) -> Any:
    plain = dy.shape == x.shape and _by_channels(x, *rest[:3])
    return layers.batch_norm_grad(dy, x, *rest) if plain else None


def _bias_add(x: Array, bias: Array, layout: int) -> Array | None:
    return layers.bias_add(x, bias, layout) if x.ndim > 1 and bias.shape == x.shape[1:2] else None


def _softmax(x: Array, axes: Shape) -> Array | None:
    return layers.softmax(x, axes) if len(axes) == 1 else None


def _layer_norm(x: Array, gamma: Array, beta: Array, *rest: Any) -> Any:
    plain = _on_last_axis(x, gamma, *rest[:2]) and beta.shape == gamma.shape
    return layers.layer_norm(x, gamma, beta, *rest) if plain else None


def _layer_norm_grad(x: Array, dy: Array, *rest: Any, epsilon: float) -> Any:
    plain = _on_last_axis(x, *rest[2:]) and dy.shape == x.shape
    return layers.layer_norm_grad(x, dy, *rest, epsilon=epsilon) if plain else None


def _on_last_axis(x: Array, gamma: Array, *axes: int) -> bool:
    return x.ndim > 1 and gamma.shape == x.shape[-1:] and set(axes) <= {-1, x.ndim - 1}


def _add_n(terms: tuple[Array, ...]) -> Array | None:
    alike = isinstance(terms, tuple) and len({term.shape for term in terms}) == 1
    return functools.reduce(np.add, terms) if alike else None


def _relu_grad(dy: Array, y: Array) -> Array | None:
    """On the bits, where zero times NaN is zero. That is many times faster than `where`."""
    return (dy.view(np.int32) * (y > 0)).view(np.float32) if dy.shape == y.shape else None


def _momentum(
    weight: Array,
    moment: Array,
    rate: Array,
    gradient: Array,
    momentum: Array,
    *,
    use_nesterov: bool,
    gradient_scale: float,
) -> Array | None:
    plain = not use_nesterov and gradient_scale == 1 and rate.ndim == momentum.ndim == 0
    writable = weight.flags.writeable and moment.flags.writeable
    if not (plain and writable and weight.shape == moment.shape == gradient.shape):
        return None
    for part in rows(weight.shape):
        moment[part] = moment[part] * momentum + gradient[part]
        weight[part] -= moment[part] * rate
    return weight


def _adam(weight: Array, m: Array, v: Array, *rest: Array, use_nesterov: bool) -> Any:
    *settings, gradient = rest
    power1, power2, rate, beta1, beta2, epsilon = (x.reshape(()) for x in settings)
    state = weight, m, v
    if use_nesterov or power1 == 1 or any(x.shape != gradient.shape for x in state):
        return None
    if not all(x.flags.writeable for x in state):
        return None
    one = np.float32(1)
    rate = rate * np.sqrt(one - power2) / (one - power1)
    for part in rows(weight.shape):
        m[part] += (gradient[part] - m[part]) * (one - beta1)
        v[part] += (gradient[part] * gradient[part] - v[part]) * (one - beta2)
        weight[part] -= rate * m[part] / (np.sqrt(v[part]) + epsilon)
    return state


def _on_arrays(function: Callable[..., Array]) -> Callable[..., Array | None]:
    def kernel(*operands: Any) -> Array | None:
        return function(*operands) if all(type(x) is np.ndarray for x in operands) else None

    return kernel


# For tensors of any type.
MOVING: dict[str, Callable[..., Any]] = {
    "Assign": _assign,
    "AssignAdd": lambda target, value: _assign(target, np.add(target, value, casting="no")),
    "Concat": _concat,
    "ConstantPadND": _padded,
    "Reshape": _reshape,
    "Split": lambda x, axis, count: tuple(np.split(x, int(count), axis)),
    "StridedSlice": _strided_slice,
    "StridedSliceGrad": _strided_slice_grad,
    "Tile": _tile,
    "Transpose": lambda x, order: np.array(x.transpose(order), order="C"),
}
# For float32 alone, since NumPy promotes types in its own way.
COMPUTING: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Div", "RealDiv"), _on_arrays(lambda x, y: x / y)),
    "Adam": _adam,
    "BatchMatMul": _products,
    "BatchNorm": _batch_norm,
    "BatchNormGrad": _batch_norm_grad,
    "BiasAdd": _bias_add,
    "BiasAddGrad": layers.bias_add_grad,
    "Exp": _on_arrays(lambda x: np.exp(x)),
    "LayerNorm": _layer_norm,
    "LayerNormGrad": _layer_norm_grad,
    "PowTensorScalar": lambda x, power: x * x if power == 2 else x if power == 1 else None,
    "Softmax": _softmax,
    "Conv2D": _convolution,
    "Conv2DBackpropFilter": _to_filter,
    "Conv2DBackpropInput": _to_input,
    "Add": _on_arrays(lambda x, y: x + y),
    "AddN": _add_n,
    "ApplyMomentum": _momentum,
    "MatMul": _matmul,
    "Mul": _on_arrays(lambda x, y: x * y),
    "Muls": lambda x, factor: x * np.float32(factor),
    "Neg": _on_arrays(lambda x: -x),
    "ReLU": _on_arrays(lambda x: np.maximum(x, np.float32(0))),
    "ReduceMean": _reduce_mean,
    "ReduceSum": _reduce_sum,
    "ReluGrad": _relu_grad,
    "Sqrt": _on_arrays(lambda x: np.sqrt(x)),
    "Square": _on_arrays(lambda x: x * x),
    "Sub": _on_arrays(lambda x, y: x - y),
}
