"""The programs of the oracle's benchmark, as ONNX models with seeded data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
TYPES = {"f32": TensorProto.FLOAT, "f16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
WIDTH = 64
TOKENS = 16


@dataclass
class Builder:
    """Collects one model. Its first tensor is an input, so that no runtime folds it all away."""

    element_type: int
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(1))
    tensors: list[TensorProto] = field(default_factory=list)
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    names: int = 0

    def name(self) -> str:
        self.names += 1
        return f"v{self.names}"

    def tensor(self, values: Any, element_type: int | None = None) -> str:
        dtype = helper.tensor_dtype_to_np_dtype(element_type or self.element_type)
        self.tensors.append(numpy_helper.from_array(np.asarray(values).astype(dtype), self.name()))
        return self.tensors[-1].name

    def normal(self, *shape: int, deviation: float = 1, mean: float = 0) -> str:
        return self.tensor(self.random.normal(mean, deviation, shape))

    def uniform(self, *shape: int) -> str:
        return self.tensor(self.random.uniform(0, 1, shape))

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = self.name()
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def loop(self, trips: int, start: str, step: Callable[[str], str]) -> str:
        outer, self.nodes = self.nodes, []
        trip, condition, carried = self.name(), self.name(), self.name()
        outputs = [
            helper.make_tensor_value_info(self.op("Identity", condition), TensorProto.BOOL, []),
            helper.make_tensor_value_info(step(carried), self.element_type, None),
        ]
        inputs = [
            helper.make_tensor_value_info(trip, TensorProto.INT64, []),
            helper.make_tensor_value_info(condition, TensorProto.BOOL, []),
            helper.make_tensor_value_info(carried, self.element_type, None),
        ]
        body, self.nodes = helper.make_graph(self.nodes, "body", inputs, outputs), outer
        return self.op("Loop", self.tensor(trips, TensorProto.INT64), "", start, body=body)

    def model(self, result: str) -> onnx.ModelProto:
        first, *constants = self.tensors
        graph = helper.make_graph(
            [*self.nodes, helper.make_node("Identity", [result], ["y"])],
            "benchmark",
            [helper.make_tensor_value_info(first.name, first.data_type, first.dims)],
            [helper.make_tensor_value_info("y", self.element_type, None)],
            constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def dense(b: Builder, x: str, inputs: int, outputs: int, gain: float = 1) -> str:
    weights = b.normal(inputs, outputs, deviation=gain / inputs**0.5)
    return b.op("Add", b.op("MatMul", x, weights), b.normal(outputs, deviation=0.02))


def layer_norm(b: Builder, x: str, width: int) -> str:
    scale = b.normal(width, mean=1, deviation=0.1)
    return b.op("LayerNormalization", x, scale, b.normal(width, deviation=0.1), epsilon=1e-5)


def total(b: Builder, x: str, op_type: str = "ReduceSum") -> str:
    return b.op(op_type, x, b.tensor([-1], TensorProto.INT64))


def product(b: Builder, depth: int, deviation: float = 1) -> str:
    left = b.normal(8, depth, deviation=deviation)
    return b.op("MatMul", left, b.normal(depth, 16, deviation=deviation))


def network(b: Builder, layers: int, activation: str) -> str:
    x = b.normal(TOKENS, WIDTH)
    for _ in range(layers):
        x = b.op(activation, dense(b, x, WIDTH, WIDTH, gain=1 if activation == "Tanh" else 1.4))
    return dense(b, x, WIDTH, 10)


def attention(b: Builder, x: str) -> str:
    queries, keys, values = (dense(b, x, WIDTH, WIDTH) for _ in range(3))
    scores = b.op("MatMul", queries, b.op("Transpose", keys))
    weights = b.op("Softmax", b.op("Mul", scores, b.tensor(WIDTH**-0.5)))
    return dense(b, b.op("MatMul", weights, values), WIDTH, WIDTH, gain=0.5)


def transformer(b: Builder, layers: int) -> str:
    x = b.normal(TOKENS, WIDTH, deviation=0.1)  # embeddings are small
    for _ in range(layers):
        x = b.op("Add", x, attention(b, layer_norm(b, x, WIDTH)))
        hidden = b.op("Gelu", dense(b, layer_norm(b, x, WIDTH), WIDTH, 4 * WIDTH))
        x = b.op("Add", x, dense(b, hidden, 4 * WIDTH, WIDTH, gain=0.5))
    return layer_norm(b, x, WIDTH)


def clock(b: Builder, trips: int) -> str:
    start = b.tensor(np.zeros(16))
    step = b.tensor(np.linspace(0.001, 0.01, 16))
    return b.loop(trips, start, lambda t: b.op("Add", t, step))


def decay(b: Builder, trips: int) -> str:
    start = b.normal(16)
    rate = b.tensor(np.exp(-np.linspace(0.5, 4, 16) / trips))
    return b.loop(trips, start, lambda x: b.op("Mul", x, rate))


def rotation(b: Builder, trips: int) -> str:
    start = b.normal(4, 8)
    turn = b.tensor(np.linalg.qr(b.random.normal(size=(8, 8)))[0])
    return b.loop(trips, start, lambda x: b.op("MatMul", x, turn))


def recurrent(b: Builder, trips: int) -> str:
    start = b.normal(4, 32)
    return b.loop(trips, start, lambda h: b.op("Tanh", dense(b, h, 32, 32)))


PROGRAMS: dict[str, Callable[[Builder], str]] = {
    "add": lambda b: b.op("Add", b.normal(512), b.normal(512)),
    "divide": lambda b: b.op("Div", b.normal(512), b.normal(512, mean=4)),
    "exp": lambda b: b.op("Exp", b.normal(512)),
    "sigmoid": lambda b: b.op("Sigmoid", b.normal(512, deviation=6)),
    "gelu": lambda b: b.op("Gelu", b.normal(512, deviation=2)),
    "softmax": lambda b: b.op("Softmax", b.normal(8, 256, deviation=2)),
    "layer norm": lambda b: layer_norm(b, b.normal(8, 256), 256),
    "layer norm, small values": lambda b: layer_norm(b, b.normal(8, 256, deviation=0.02), 256),
    "sum of 1,000": lambda b: total(b, b.normal(16, 1000)),
    "sum of 1,000 positive": lambda b: total(b, b.uniform(16, 1000)),
    "mean of 64": lambda b: total(b, b.normal(16, 64), "ReduceMean"),
    "sum of 200,000 equal": lambda b: total(b, b.tensor(np.full(200_000, 0.1))),
    **{f"product, K = {k}": partial(product, depth=k) for k in (16, 256, 4096)},
    "product, small values": partial(product, depth=256, deviation=0.01),
    "product, positive": lambda b: b.op("MatMul", b.uniform(8, 512), b.uniform(512, 16)),
    **{f"ReLU net, {n}": partial(network, layers=n, activation="Relu") for n in (2, 10, 50)},
    "Gelu net, 4": partial(network, layers=4, activation="Gelu"),
    "Tanh net, 8": partial(network, layers=8, activation="Tanh"),
    "attention": lambda b: attention(b, b.normal(TOKENS, WIDTH)),
    **{f"transformer, {n}": partial(transformer, layers=n) for n in (1, 2, 6, 12)},
    **{f"t += dt, {n}": partial(clock, trips=n) for n in (10, 2000)},
    **{f"decay, {n}": partial(decay, trips=n) for n in (10, 2000)},
    **{f"rotation, {n}": partial(rotation, trips=n) for n in (10, 500)},
    "recurrent, 8": partial(recurrent, trips=8),
}
