"""The speed baseline for SSVAER: `vmap` over the fits, `scan` over steps and epochs, and `jit`.

    python -m scripts.jax_loop DATA.npz EPOCHS SEEDS EVERY...

It trains one fit for each seed and each label spacing, validates after every epoch, and prints the
test RMSE of each fit's best epoch. It imports nothing but JAX and NumPy, and writes no file.
"""

import math
import sys
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from jax.flatten_util import ravel_pytree

Tree = dict[str, Any]

BATCH, LATENT = 200, 6
RATE, LEAST_RATE, WARMUP_SHARE = 1e-2, 1e-4, 0.2
LOG_TWO_PI = math.log(2 * math.pi)
PARTS: Tree = {  # the widths, and the hidden and output activations
    "encoder": ((20, 16, 12), jnp.tanh, jnp.tanh),
    "quality_mean": ((12, 6, 1), jnp.tanh, None),
    "quality_log_variance": ((12, 6, 1), jax.nn.relu, None),
    "latent_mean": ((12, 6, 6), jax.nn.relu, None),
    "latent_log_variance": ((12, 6, 6), jax.nn.relu, None),
    "decoder": ((6, 6, 12, 16, 20), jax.nn.relu, None),
    "variation": ((12, 6, 1), jnp.tanh, jnp.tanh),
    "generator": ((2, 2, 6), jax.nn.relu, None),
}


def first_weights(seed: int) -> Tree:
    """With NumPy, since JAX would compile each shape's draw."""
    draw = np.random.default_rng(seed).normal
    return {
        name: [
            (np.float32(draw(0, (2 / (a + b)) ** 0.5, (b, a))), np.zeros((b, 1), np.float32))
            for a, b in pairwise(widths)
        ]
        for name, (widths, _, _) in PARTS.items()
    }


def mlp(weights: Tree, name: str, x: Array) -> Array:
    """Data is features x rows."""
    (_, hidden, output), (*layers, (w, b)) = PARTS[name], weights[name]
    for weight, bias in layers:
        x = hidden(weight @ x + bias)
    return output(w @ x + b) if output else w @ x + b


def masked_mean(values: Array, mask: Array) -> Array:
    return (values * mask).sum() / jnp.maximum(mask.sum(), 1)


def kl_from_unit(mean: Array, log_variance: Array, centre: Array) -> Array:
    return 0.5 * (jnp.exp(log_variance) + (mean - centre) ** 2 - 1 - log_variance).sum(0)


def terms(weights: Tree, batch: Tree, noise: Array) -> Tree:
    """`noise` has the rows of the quality, of the latent vector and of the generated one."""
    x, y, labelled, fixed = batch["x"], batch["y"], batch["labelled"], lax.stop_gradient(weights)
    code, next_code = mlp(weights, "encoder", x), mlp(fixed, "encoder", batch["x_next"])
    z = mlp(weights, "latent_mean", code), mlp(weights, "latent_log_variance", code)
    next_z = mlp(fixed, "latent_mean", next_code), mlp(fixed, "latent_log_variance", next_code)
    mean = mlp(weights, "quality_mean", code)
    log_variance = mlp(weights, "quality_log_variance", code)
    sampled = mean + jnp.exp(0.5 * log_variance) * noise[:1]
    change, next_change = mlp(weights, "variation", code), mlp(fixed, "variation", next_code)
    centre = mlp(weights, "generator", jnp.concatenate([sampled, change]))
    moved = jnp.concatenate([lax.stop_gradient(sampled) + change, next_change])
    next_kl = kl_from_unit(*next_z, mlp(weights, "generator", moved))
    decoded = mlp(weights, "decoder", z[0] + jnp.exp(0.5 * z[1]) * noise[1:-LATENT])
    regenerated = mlp(fixed, "decoder", centre + noise[-LATENT:])
    used = log_variance * labelled
    nll = 0.5 * (LOG_TWO_PI + used + (y - mean) ** 2 * jnp.exp(-used))
    return {
        "reconstruction": ((decoded - x) ** 2).mean(),
        "generated_reconstruction": ((regenerated - x) ** 2).mean(),
        "kl": kl_from_unit(*z, centre).mean(),
        "pseudo_variation": masked_mean(next_kl, batch["paired"]),
        "quality": masked_mean(nll, labelled),
        "entropy": masked_mean(0.5 * (LOG_TWO_PI + 1 + log_variance), 1 - labelled),
    }


def loss(weights: Tree, table: Array, noise: Array, every: Array) -> Array:
    """A line of `table` holds x, the next x, y, whether there is a next row, and its number."""
    x, x_next, y, paired, number = jnp.split(table.T, [20, 40, 41, 42])
    labelled = (number.astype(int) % every == 0).astype(float)
    batch = {"x": x, "x_next": x_next, "y": y * labelled, "labelled": labelled, "paired": paired}
    return jnp.asarray(sum(terms(weights, batch, noise).values()))


def fit(weights: Tree, seed: Array, every: Array, data: Tree, rates: Array) -> Array:
    """The test RMSE. The weights are one vector, which shortens the compilation."""
    flat, unravel = ravel_pytree(weights)
    key, held_key = random.split(random.key(seed))
    train, held = data["train"], data["validation"]
    held_noise = random.normal(held_key, (2 * LATENT + 1, len(held)))

    def flat_loss(flat: Array, table: Array, noise: Array) -> Array:
        return loss(unravel(flat), table, noise, every)

    def epoch(state: Any, drawn: Any) -> Any:
        def step(state: Any, batch: Any) -> Any:
            (flat, first, second, count), (rows, noise) = state, batch
            gradient = jax.grad(flat_loss)(flat, train[rows], noise)
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            spread = jnp.sqrt(second / (1 - 0.999**count)) + 1e-8
            return (flat - rate / (1 - 0.9**count) * first / spread, first, second, count + 1), None

        (adam, best, best_loss), (rate, key) = state, drawn
        order_key, noise_key = random.split(key)
        order = random.permutation(order_key, len(train)).reshape(-1, BATCH)
        noise = random.normal(noise_key, (len(order), 2 * LATENT + 1, BATCH))
        adam, _ = lax.scan(step, adam, (order, noise))
        held_loss = flat_loss(adam[0], held, held_noise)
        best = jnp.where(held_loss < best_loss, adam[0], best)
        return (adam, best, jnp.fmin(held_loss, best_loss)), None

    start = (flat, jnp.zeros_like(flat), jnp.zeros_like(flat), 1.0), flat, jnp.inf
    (_, best, _), _ = lax.scan(epoch, start, (rates, random.split(key, len(rates))))
    weights, test = unravel(best), data["test"].T
    predicted = mlp(weights, "quality_mean", mlp(weights, "encoder", test[:20]))
    return jnp.sqrt(((predicted - test[40]) ** 2).mean())


def rates_of(epochs: int) -> np.ndarray:
    warmup = round(WARMUP_SHARE * epochs)
    falling = (1 + np.cos(np.pi * np.arange(epochs - warmup) / (epochs - warmup))) / 2
    heights = np.concatenate([np.arange(warmup) / max(1, warmup), falling])
    return (LEAST_RATE + (RATE - LEAST_RATE) * heights).astype(np.float32)


def main(path: str, epochs: int, seeds: int, spacings: list[int]) -> None:
    data, rates = dict(np.load(path)), rates_of(epochs)
    if seeds * len(spacings) == 1:
        print(jax.jit(fit)(first_weights(0), 0, spacings[0], data, rates))
        return
    # The inner map is over the spacings, so that a seed's order and noise are drawn once.
    over_spacings = jax.vmap(fit, (None, None, 0, None, None))
    many = jax.jit(jax.vmap(over_spacings, (0, 0, None, None, None)))
    weights = jax.tree.map(lambda *each: np.stack(each), *map(first_weights, range(seeds)))
    print(many(weights, np.arange(seeds), np.array(spacings), data, rates))


if __name__ == "__main__":
    epochs, seeds, *spacings = map(int, sys.argv[2:])
    main(sys.argv[1], epochs, seeds, spacings)
