"""Writes real networks as ONNX test folders, each with one set of inputs.

`minilm` is all-MiniLM-L6-v2, downloaded, with a sentence of 16 tokens. The others are ONNX's
`light` networks. Those ship with all weights equal, which leaves rounding alone to decide their
outputs, so they get seeded random weights here.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
Inputs = dict[str, NDArray[np.generic]]


def minilm(random: np.random.Generator) -> tuple[onnx.ModelProto, Inputs]:
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    first_word, vocabulary = 1000, 30522
    words = random.integers(first_word, vocabulary, (1, 16))
    return model, {
        "input_ids": words,
        "attention_mask": np.ones_like(words),
        "token_type_ids": np.zeros_like(words),
    }


def random_weights(shape: list[int], random: np.random.Generator) -> NDArray[np.float32]:
    """Keeps activations near 1. Lists are positive, since some are variances."""
    if len(shape) == 1:
        return random.uniform(0.3, 0.6, shape).astype(np.float32)
    weights = random.standard_normal(shape, np.float32)
    return weights / np.float32(np.sqrt(weights.size / shape[0]))


def light_network(name: str, random: np.random.Generator) -> tuple[onnx.ModelProto, Inputs]:
    model = onnx.load(LIGHT / f"light_{name}.onnx")
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    (image,) = (value for value in graph.input if value.name not in constants)
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shape = numpy_helper.to_array(constants[node.input[0]]).tolist()
            weights = numpy_helper.from_array(random_weights(shape, random))
            node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value=weights))
    shape = [size.dim_value for size in image.type.tensor_type.shape.dim]
    return model, {image.name: random.standard_normal(shape, np.float32)}


def main() -> None:
    light_names = sorted(path.stem.removeprefix("light_") for path in LIGHT.glob("*.onnx"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="each network goes to FOLDER/NAME")
    parser.add_argument("names", nargs="+", choices=["minilm", *light_names])
    options = parser.parse_args()
    for name in options.names:
        random = np.random.default_rng(1)
        model, inputs = minilm(random) if name == "minilm" else light_network(name, random)
        data = options.folder / name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        onnx.save(model, data.parent / "model.onnx")
        for index, (key, array) in enumerate(inputs.items()):
            onnx.save_tensor(numpy_helper.from_array(array, key), data / f"input_{index}.pb")


if __name__ == "__main__":
    main()
