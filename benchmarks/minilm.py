"""Downloads all-MiniLM-L6-v2 and writes it as an ONNX test folder with one random sentence."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FIRST_WORD, VOCABULARY = 1000, 30522


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=16)
    options = parser.parse_args()

    data = options.folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), options.folder / "model.onnx")
    words = np.random.default_rng(1).integers(FIRST_WORD, VOCABULARY, (1, options.tokens))
    inputs = {
        "input_ids": words,
        "attention_mask": np.ones_like(words),
        "token_type_ids": np.zeros_like(words),
    }
    for index, (name, array) in enumerate(inputs.items()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data / f"input_{index}.pb")


if __name__ == "__main__":
    main()
