"""JAX: a compiled training step with a callback to the host. Usage: on_jax.py FUNCTION"""

import sys

import jax
import jax.numpy as jnp


def train() -> None:
    losses: list[float] = []
    inputs = jnp.eye(32)

    @jax.jit
    def step(weights: jax.Array) -> jax.Array:
        loss, gradient = jax.value_and_grad(lambda it: ((inputs @ it - 1) ** 2).sum())(weights)
        jax.debug.callback(lambda value: losses.append(float(value)), loss)
        return weights - 0.25 * gradient

    weights = jnp.zeros(32)
    for _ in range(4):
        weights = step(weights)
    weights.block_until_ready()
    jax.effects_barrier()
    print(jax.default_backend(), sorted(losses))


globals()[sys.argv[1]]()
