"""The workloads of loops/ and kernels/ in JAX, each one jitted function.

A workload takes the JSON program's inputs and constants by name, and gives its outputs in order.
Single numbers are compile-time constants, and the other tensors are arguments.
"""

from collections.abc import Callable
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from gpu_peers_interface import Arrays, Framework, Prepared
from jax import Array, lax
from numpy.typing import NDArray

State = tuple[Array, ...]

# Puts loops, and sequences of any length, into CUDA graphs.
GRAPH_OPTIONS: dict[str, str | int] = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}


def do_while(step: Callable[..., State], *start: Array) -> State:
    """`step` gives whether to go on, and then the next state."""
    first = (jnp.array(True), *start)
    last: State = lax.while_loop(lambda now: now[0], lambda now: step(*now[1:]), first)
    return last[1:]


def repeat(trips: int, step: Callable[..., State], *start: Array) -> State:
    last: State = lax.fori_loop(0, trips, lambda _, now: step(*now), start)
    return last


def normalize(x: Array, gain: Array) -> Array:
    scaled: Array = jax.nn.standardize(x, epsilon=1e-5) * gain
    return scaled


def jacobi(t: SimpleNamespace) -> State:
    def sweep(u: Array) -> State:
        edged = jnp.pad(u, 1)
        total = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:] + t.source
        new = total * t.weight
        return jnp.max(jnp.abs(new - u)) > t.tolerance, new

    return do_while(sweep, t.start)


def conjugate_gradients(t: SimpleNamespace) -> State:
    first_norm = jnp.vdot(t.b, t.b)
    goal = first_norm * t.tolerance

    def step(x: Array, r: Array, p: Array, norm: Array) -> State:
        image = t.matrix @ p
        alpha = norm / jnp.vdot(p, image)
        r = r - alpha * image
        new_norm = jnp.vdot(r, r)
        return new_norm > goal, x + alpha * p, r, r + new_norm / norm * p, new_norm

    return do_while(step, t.start, t.b, t.b, first_norm)[:1]


def newton(t: SimpleNamespace) -> State:
    def step(x: Array) -> State:
        slope = 1 - t.eccentricity * jnp.cos(x)
        change = (x - t.eccentricity * jnp.sin(x) - t.mean_anomaly) / slope
        return jnp.max(jnp.abs(change)) > t.tolerance, x - change

    return do_while(step, t.start)


def k_means(t: SimpleNamespace) -> State:
    def step(centers: Array) -> State:
        nearest = jnp.argmin(0.5 * jnp.sum(centers**2, 1) - t.points @ centers.T, 1)
        members = jax.nn.one_hot(nearest, len(centers), axis=0)
        return (members @ t.points / jnp.maximum(jnp.sum(members, 1, keepdims=True), 1),)

    return repeat(t.rounds, step, t.start)


def contact_solver(t: SimpleNamespace) -> State:
    first, second = t.first[:, 0], t.second[:, 0]

    def step(velocity: Array, impulse: Array) -> State:
        separation = jnp.sum((velocity[first] - velocity[second]) * t.normal, 1, keepdims=True)
        new = jnp.maximum(impulse - separation * t.relaxation, 0)
        push = (new - impulse) * t.normal
        return velocity.at[first].add(push).at[second].add(-push), new

    return repeat(t.passes, step, t.free_velocity, t.start)


def lstm(t: SimpleNamespace) -> State:
    def cell(state: State, projected: Array) -> tuple[State, Array]:
        i, o, f, c = jnp.split(projected + state[0] @ t.from_state, 4, 1)
        memory = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(c)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(memory)
        return (hidden, memory), hidden

    start: State = (jnp.zeros_like(t.x[0]),) * 2
    (last, _), history = lax.scan(cell, start, t.x @ t.from_input + t.total_bias)
    return history[:, None], last[None]


def greedy_decoding(t: SimpleNamespace) -> State:
    heads = 4

    def step(state: State, slot: Array) -> tuple[State, Array]:
        token, keys, values = state
        x = t.embedding[token] + t.positions[slot]
        query, key, value = (normalize(x, t.gain) @ t.to_all).reshape(3, heads, -1)
        keys, values = keys.at[slot].set(key), values.at[slot].set(value)
        scores = jnp.einsum("hd,shd->hs", query, keys) * t.scale
        weights = jax.nn.softmax(jnp.where(t.slots <= slot, scores, t.masked))
        x += jnp.einsum("hs,shd->hd", weights, values).reshape(-1) @ t.from_heads
        x += jax.nn.gelu(normalize(x, t.gain) @ t.up, approximate=False) @ t.down
        token = jnp.argmax(x @ t.to_logits)
        return (token, keys, values), token

    empty = t.empty.reshape(t.length, heads, -1)
    start: State = t.prompt[0], empty, empty
    return (lax.scan(step, start, t.slots)[1][:, None],)


def elementwise_chain(t: SimpleNamespace) -> State:
    residual = jnp.tanh(t.x * t.y + t.half) * jax.nn.sigmoid(t.y) + t.x
    return (residual / jnp.sqrt(jnp.abs(residual) + t.one),)


WORKLOADS: dict[str, Callable[[SimpleNamespace], State]] = {
    "jacobi": jacobi,
    "conjugate_gradients": conjugate_gradients,
    "newton": newton,
    "k_means": k_means,
    "contact_solver": contact_solver,
    "lstm": lstm,
    "greedy_decoding": greedy_decoding,
    "elementwise_chain": elementwise_chain,
    "non_zero": lambda t: (jnp.stack(jnp.nonzero(t.mask, size=t.count)),),
    "softmax": lambda t: (jax.nn.softmax(t.x),),
    "layer_normalization": lambda t: (normalize(t.x, t.scale) + t.bias,),
    "reduction": lambda t: (jnp.sum(t.x, 1, keepdims=True),),
    "transpose": lambda t: (t.x.T,),
    "matmul": lambda t: (t.a @ t.b,),
}

# Worked out before the timing, as by the other sides: folded constants, and an output's size.
DERIVED: dict[str, Callable[[SimpleNamespace], Arrays]] = {
    "conjugate_gradients": lambda t: {
        "matrix": (t.noise + t.noise.T) / np.sqrt(t.size) + t.shift * np.eye(len(t.b), dtype="f")
    },
    "lstm": lambda t: {
        "from_input": np.vstack(t.input_gates).T,
        "from_state": np.vstack(t.state_gates).T,
        "total_bias": (t.bias[:4] + t.bias[4:]).ravel(),
    },
    "greedy_decoding": lambda t: {"to_all": np.hstack([t.to_query, t.to_key, t.to_value])},
    "non_zero": lambda t: {"count": t.mask.sum()},
}


def widened(output: Array) -> NDArray[np.generic]:
    """JAX's indices have 32 bits, and ONNX's have 64."""
    return np.asarray(output, np.int64 if output.dtype == jnp.int32 else None)


class Jax(Framework):
    def __init__(self, on_gpu: bool) -> None:
        # Naming the platform makes a missing GPU an error, where JAX would take the CPU.
        jax.config.update("jax_platforms", "cuda" if on_gpu else "cpu")
        jax.config.update("jax_default_matmul_precision", "highest")
        self.description = f"JAX {jax.__version__} on {jax.devices()[0].device_kind}"

    def prepare(self, workload: str, way: str, arrays: Arrays) -> Prepared:
        if workload in DERIVED:
            arrays = arrays | DERIVED[workload](SimpleNamespace(**arrays))
        numbers = {name: array.item() for name, array in arrays.items() if array.ndim == 0}
        tensors = {name: jnp.asarray(array) for name, array in arrays.items() if array.ndim > 0}
        function = jax.jit(
            lambda given: WORKLOADS[workload](SimpleNamespace(**given, **numbers)),
            compiler_options=GRAPH_OPTIONS if "graph" in way else None,
        )
        return Prepared(
            # The outputs of one call become ready together.
            lambda: function(tensors)[0].block_until_ready(),
            lambda: [widened(output) for output in function(tensors)],
        )
