"""Implementations for the oracle to judge: correct ones, and ones with a planted fault.

They are written in NumPy and share nothing with Lockstep.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from programs import Array

erf = np.vectorize(math.erf, otypes=[float])


@dataclass(frozen=True)
class Implementation:
    """How to evaluate a model. The defaults are a plain correct implementation."""

    order: str = "library"  # of sums: also "serial", "reversed", "lanes" and "fma"
    fused: bool = False  # keeps every intermediate in the working type
    working: Any = np.float32
    tf32: bool = False
    narrow_sums: bool = False
    tanh_for_erf: bool = False
    epsilon_factor: float = 1
    drops_term: bool = False
    extra_trips: int = 0

    def run(self, model: onnx.ModelProto, inputs: dict[str, Array]) -> Array:
        stored = next(iter(inputs.values())).dtype
        tensors = inputs | {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        values = {k: v.astype(self.working) if v.dtype == stored else v for k, v in tensors.items()}
        (result,) = Evaluation(self, stored).graph(model.graph, values)
        return result if self == TRUTH else result.astype(stored)


def to_tf32(x: Array) -> Array:
    bits = np.ascontiguousarray(x).view(np.uint32)
    return ((bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)


@dataclass
class Evaluation:
    how: Implementation
    stored: Any

    def graph(self, graph: onnx.GraphProto, values: dict[str, Array]) -> list[Array]:
        for node in graph.node:
            operands = [values[name] for name in node.input if name]
            result = np.asarray(self.node(node, operands, values))
            if result.dtype.kind == "f" and not self.how.fused:
                result = result.astype(self.stored).astype(self.how.working)
            values[node.output[0]] = result
        return [values[output.name] for output in graph.output]

    def node(self, node: onnx.NodeProto, x: list[Array], values: dict[str, Array]) -> Any:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        match node.op_type:
            case "Loop":
                return self.loop(attributes["body"], int(x[0]), x[1], values)
            case "MatMul":
                return self.product(x[0], x[1])
            case "ReduceSum":
                return self.total(x[0])
            case "ReduceMean":
                return self.total(x[0]) / x[0].shape[-1]
            case "Softmax":
                powers = np.exp(x[0] - x[0].max(-1, keepdims=True))
                return powers / self.total(powers)
            case "LayerNormalization":
                return self.normalized(x[0], attributes["epsilon"]) * x[1] + x[2]
            case "Gelu":
                return self.gelu(x[0])
        return SIMPLE_OPERATORS[node.op_type](*x)

    def loop(self, body: onnx.GraphProto, trips: int, x: Array, values: dict[str, Array]) -> Array:
        for _ in range(trips + self.how.extra_trips):
            values[body.input[1].name], values[body.input[2].name] = np.array(True), x
            x = self.graph(body, values)[1]
        return x

    def total(self, terms: Array) -> Any:
        """The sum along the last axis, which is kept."""
        how = self.how
        terms = terms[..., :-1] if how.drops_term else terms
        if how.narrow_sums:
            narrow = np.float16 if self.stored == np.float32 else self.stored
            return np.add.accumulate(terms.astype(narrow), -1)[..., -1:].astype(how.working)
        if how.order == "library":
            return terms.sum(-1, keepdims=True)
        if how.order == "lanes" and terms.shape[-1] % 8 == 0:
            lanes = np.cumsum(terms.reshape(*terms.shape[:-1], -1, 8), -2)[..., -1, :]
            return lanes.sum(-1, keepdims=True)
        return np.cumsum(terms[..., ::-1] if how.order == "reversed" else terms, -1)[..., -1:]

    def product(self, a: Array, b: Array) -> Any:
        how = self.how
        if how.tf32:
            a, b = to_tf32(a), to_tf32(b)
        if how.order == "fma":
            result = np.zeros((a.shape[0], b.shape[1]), how.working)
            for column, row in zip(a.T.astype(float), b, strict=True):
                result = (result + np.outer(column, row)).astype(how.working)
            return result
        if how.order == "library" and not (how.narrow_sums or how.drops_term):
            return a @ b
        return self.total(a[:, None, :] * b.T)[..., 0]

    def normalized(self, x: Array, epsilon: float) -> Any:
        centred = x - self.total(x) / x.shape[-1]
        variance = self.total(centred * centred) / x.shape[-1]
        return centred / np.sqrt(variance + epsilon * self.how.epsilon_factor)

    def gelu(self, x: Array) -> Any:
        if self.how.tanh_for_erf:
            return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return x / 2 * (1 + erf(x / math.sqrt(2)).astype(x.dtype))


SIMPLE_OPERATORS: dict[str, Any] = {
    "Add": np.add,
    "Div": np.divide,
    "Exp": np.exp,
    "Identity": np.asarray,
    "Mul": np.multiply,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Tanh": np.tanh,
    "Transpose": np.transpose,
}

TRUTH = Implementation(fused=True, working=np.float64)
CORRECT = {
    "BLAS and pairwise sums": Implementation(),
    "serial sums": Implementation(order="serial"),
    "reversed sums": Implementation(order="reversed"),
    "eight lanes": Implementation(order="lanes"),
    "FMA, fused": Implementation(order="fma", fused=True),
}
FAULTY = {
    "TF32": Implementation(tf32=True),
    "16-bit accumulation": Implementation(narrow_sums=True),
    "tanh for erf": Implementation(tanh_for_erf=True),
    "epsilon 1e-6 for 1e-5": Implementation(epsilon_factor=0.1),
    "epsilon 1e-3 for 1e-5": Implementation(epsilon_factor=100),
    "one dropped term": Implementation(drops_term=True),
    "one trip too many": Implementation(extra_trips=1),
}
