"""The same step in JAX on 4 CPU devices, compiled and compared. Prints seconds per sharding."""

import time

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks import job

jax.config.update("jax_num_cpu_devices", 4)


def step(w, v, moments, x):
    loss, gradients = jax.value_and_grad(lambda w, v: (jax.nn.relu(x @ w) @ v).sum(), (0, 1))(w, v)
    moments = [0.9 * moment + gradient for moment, gradient in zip(moments, gradients, strict=True)]
    return loss, w - 0.1 * moments[0], v - 0.1 * moments[1], moments


def placed(array, cuts):
    mesh = Mesh(np.array(jax.devices()).reshape(*cuts, -1), ("rows", "columns", "copies"))
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec("rows", "columns")))


def main():
    generator = np.random.default_rng(0)
    w, v, x = (generator.standard_normal(s, np.float32) for s in ((8, 16), (16, 4), (32, 8)))
    expected = jax.tree.leaves(jax.jit(step)(w, v, [0 * w, 0 * v], x))
    started = time.perf_counter()
    for strategies in job.STRATEGIES:
        (x_cuts, w_cuts), (_, v_cuts) = strategies["up"], strategies["down"]
        moments = [placed(0 * w, w_cuts), placed(0 * v, v_cuts)]
        # A new function each time, or a sharding that recurs would not be compiled again.
        fresh = jax.jit(lambda *arguments: step(*arguments))
        actual = fresh(placed(w, w_cuts), placed(v, v_cuts), moments, placed(x, x_cuts))
        for got, want in zip(jax.tree.leaves(actual), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
    print((time.perf_counter() - started) / len(job.STRATEGIES))


if __name__ == "__main__":
    main()
