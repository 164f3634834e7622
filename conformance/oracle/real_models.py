"""Checks the reference and the oracle on real networks."""

import argparse
import json
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

MOST_BYTES = 1.5e9  # for checking ResNet-50


def require_verdict(wanted: str, lockstep: Path, *arguments: str | Path) -> None:
    finished = subprocess.run(
        [lockstep, *arguments, "--json", "-"], capture_output=True, check=False
    )
    (result,) = json.loads(finished.stdout)["results"]
    print(f"{result['case']}: {result['verdict']} {result['message']}", flush=True)
    if result["verdict"] != wanted:
        raise SystemExit(f"the verdict should be {wanted}")


def light_test_folder(model_path: Path, folder: Path) -> Path:
    """The stored outputs are for an input that counts up from 0 to 1."""
    data = folder / model_path.stem / "test_data_set_0"
    data.mkdir(parents=True)
    shutil.copyfile(model_path, data.parent / "model.onnx")
    shutil.copyfile(model_path.with_name(f"{model_path.stem}_output_0.pb"), data / "output_0.pb")
    graph = onnx.load(model_path).graph
    constants = {tensor.name for tensor in graph.initializer}
    (image,) = (value for value in graph.input if value.name not in constants)
    shape = [size.dim_value for size in image.type.tensor_type.shape.dim]
    pixels = np.linspace(0, 1, np.prod(shape), endpoint=False, dtype=np.float32).reshape(shape)
    onnx.save_tensor(numpy_helper.from_array(pixels, image.name), data / "input_0.pb")
    return data.parent


def check_light_networks(lockstep: Path, folder: Path) -> None:
    """ResNet-50 goes first, so that the peak of all child processes so far is its own."""
    light = Path(onnx.__file__).parent / "backend/test/data/light"
    for model in sorted(light.glob("*.onnx"), key=lambda path: "resnet50" not in path.name):
        test = light_test_folder(model, folder)
        require_verdict("pass", lockstep, "check", "--backend", "reference", test)
        if "resnet50" not in model.name:
            continue
        # Its equal logits make Softmax ill-conditioned, but finding that takes perturbed runs.
        (test / "test_data_set_0/output_0.pb").unlink()
        require_verdict("inconclusive", lockstep, "check", "--backend", "reference", test)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        print(f"peak memory: {peak / 1e6:.0f} MB")
        if peak > MOST_BYTES:
            raise SystemExit("that is too much")


def check_minilm(lockstep: Path, test: Path, folder: Path) -> None:
    """ONNX Runtime's output passes, and the same with an error of one part in a thousand fails."""
    tensors = [onnx.load_tensor(path) for path in test.glob("test_data_set_0/input_*.pb")]
    session = onnxruntime.InferenceSession(test / "model.onnx")
    (states,) = session.run(None, {t.name: numpy_helper.to_array(t) for t in tensors})
    for factor, verdict in ((1, "pass"), (1.001, "fail")):
        np.save(folder / "last_hidden_state.npy", states * np.float32(factor))
        require_verdict(verdict, lockstep, "compare", test, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep", type=Path, help="the lockstep program")
    parser.add_argument("--minilm", type=Path, help="its test folder; else ONNX's light networks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.minilm:
            check_minilm(arguments.lockstep, arguments.minilm, Path(folder))
        else:
            check_light_networks(arguments.lockstep, Path(folder))


if __name__ == "__main__":
    main()
