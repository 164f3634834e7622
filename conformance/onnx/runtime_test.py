"""Holds ONNX Runtime to the reference on attributes and opsets that ONNX's node tests leave out.

Agreement checks the reference's values, and that its allowances admit a real implementation.
"""

import itertools
import json
import sys
import tempfile
import unittest
from pathlib import Path

from checking import check, having


def constant(dtype, data):
    return {"type": dtype, "data": data}


def ints(*data):
    return constant(f"i64[{len(data)}]", list(data))


def floats(*data):
    return constant(f"f32[{len(data)}]", list(data))


def uniform(kind, low, high):
    return {"type": kind, "uniform": [low, high], "seed": 5}


def grid(op, operands, outputs=1, opset=21, **choices):
    """One program for each combination of attributes.

    An operand is the type of a generated input, a constant, or None. None leaves an attribute out.
    """
    names = ["" if each is None else f"x{i}" for i, each in enumerate(operands)]
    named = list(zip(names, operands, strict=True))
    results = [f"y{i}" for i in range(outputs)]
    for values in itertools.product(*choices.values()):
        attributes = {k: v for k, v in zip(choices, values, strict=True) if v is not None}
        yield {
            "lockstep": 1,
            "opset": opset,
            "inputs": {name: each for name, each in named if isinstance(each, str)},
            "constants": {name: each for name, each in named if isinstance(each, dict)},
            "nodes": [{"op": op, "in": names, "out": results, "attrs": attributes}],
            "outputs": results,
        }


IMAGE = "f32[2,4,9,8]"
SAME = ["SAME_UPPER", "SAME_LOWER"]
BOTH = [0, 1]
WINDOW = {"strides": [None, [2, 3]], "pads": [None, [1, 0, 2, 1]]}
DILATED = {**WINDOW, "dilations": [None, [2, 1]]}
TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


def layouts():
    for opset in (7, 11):
        yield from grid("Squeeze", ["f32[1,3,1]"], opset=opset, axes=[None, [2]])
        yield from grid("Unsqueeze", ["f32[2,3]"], opset=opset, axes=[[3, 0]])
        yield from grid("Split", [IMAGE], 2, opset, axis=[1], split=[None, [1, 3]])
    yield from grid(
        "Slice", [IMAGE], opset=9, starts=[[1, -3]], ends=[[99, -1]], axes=[None, [3, 2]]
    )
    for step in (-3, -1, 2):
        yield from grid("Slice", [IMAGE, ints(-2, 1), ints(-99, 7), ints(2, 3), ints(step, 2)])
    modes = ["constant", "reflect", "edge"]
    yield from grid("Pad", ["f32[4,5]"], opset=7, pads=[[1, 2, 3, 0]], mode=modes, value=[1.5])
    yield from grid("Pad", ["i32[4,5]", ints(2, -1, -1, 2)], mode=modes)
    yield from grid("Pad", ["f32[4,5]", ints(3, 1, 2, 4)], mode=["wrap"])
    yield from grid("DepthToSpace", [IMAGE], opset=7, blocksize=[2])
    yield from grid("CenterCropPad", [IMAGE, ints(3, 12)], axes=[[-1, 2]])
    yield from grid("Trilu", [IMAGE, constant("i64[]", -3)], upper=BOTH)
    yield from grid("EyeLike", ["f32[3,5]"], k=[-2, 3], dtype=[None, 7])
    yield from grid("ReverseSequence", ["f32[4,3,2]", ints(4, 1, 2)])
    yield from grid("Range", [constant("f32[]", each) for each in (0.3, 40.05, 0.1)])


def indexing():
    at = uniform("i64[2,3,2]", -2, 1)
    yield from grid("Gather", ["f32[3,4,5]", at], axis=[0, 1, -1])
    yield from grid("GatherElements", ["f32[3,4,5]", at], axis=[0, 1, -1])
    yield from grid("GatherND", ["f32[2,3,4,5]", at], batch_dims=[0, 1, 2])
    reductions = ["add", "mul", "max", "min"]
    for dtype in ("f32", "i32"):
        operands = [f"{dtype}[3,4,5]", at, f"{dtype}[2,3,2]"]
        yield from grid("ScatterElements", operands, axis=[1], reduction=reductions)
    yield from grid("ScatterND", ["f32[3,4,5]", at, "f32[2,3,5]"], reduction=reductions)
    yield from grid("OneHot", [at, ints(3), floats(2, 5)], axis=[0, -2])
    yield from grid("TopK", ["i64[6,7]", ints(4)], 2, axis=BOTH, largest=BOTH)
    yield from grid("Unique", [uniform("i64[2,9,2]", 0, 1)], 4, axis=[None, 1], sorted=BOTH)
    yield from grid("Compress", ["f32[3,6]", "bool[5]"], axis=[None, 1])
    boxes = [uniform("f32[2,30,4]", 0.1, 1), "f32[2,3,30]", ints(8), floats(0.3), floats(-1)]
    yield from grid("NonMaxSuppression", boxes, center_point_box=BOTH)


def convolutions():
    operands = [IMAGE, "f32[6,2,3,2]", "f32[6]"]
    yield from grid("Conv", operands, group=[2], **DILATED)
    yield from grid("Conv", operands, opset=7, group=[2], strides=[None, [2, 3]], auto_pad=SAME)
    yield from grid("Conv", ["f32[1,64,20,20]", "f32[8,64,3,3]"], pads=[[1, 1, 1, 1]])
    operands = [IMAGE, "f32[4,3,3,4]", "f32[6]"]
    yield from grid("ConvTranspose", operands, group=[2], **DILATED)
    strided = {"group": [2], "strides": [[2, 3]], "output_padding": [None, [1, 2]]}
    yield from grid("ConvTranspose", operands, auto_pad=SAME, **strided)
    yield from grid("ConvTranspose", operands, output_shape=[[16, 24]], **strided)
    columns = ["f32[2,12,8]", ints(7, 5), ints(2, 3)]
    yield from grid("Col2Im", columns, strides=[[2, 2]], dilations=[[2, 1]], pads=[[1, 0, 1, 0]])


def pools():
    kernel = {"kernel_shape": [[3, 2]]}
    yield from grid("MaxPool", [IMAGE], 2, ceil_mode=BOTH, storage_order=[1], **kernel, **DILATED)
    yield from grid("MaxPool", ["i8[1,2,4,5,6]"], 2, kernel_shape=[[2, 3, 2]], storage_order=BOTH)
    counts = {"ceil_mode": BOTH, "count_include_pad": BOTH}
    yield from grid("AveragePool", [IMAGE], opset=10, **counts, **kernel, **WINDOW)
    # From opset 19, ONNX Runtime 1.24 miscounts pads that differ between the ends.
    even = {**DILATED, "pads": [None, [1, 1, 1, 1]]}
    yield from grid("AveragePool", [IMAGE], opset=19, **counts, **kernel, **even)
    yield from grid("LpPool", [IMAGE], p=[1, 3], **kernel, **DILATED)
    for op in ("MaxPool", "AveragePool", "LpPool"):
        yield from grid(op, [IMAGE], opset=7, auto_pad=[*SAME, "VALID"], strides=[[2, 2]], **kernel)
    yield from grid("GlobalLpPool", [IMAGE], p=[1, 2])
    yield from grid("GlobalAveragePool", [uniform("f32[1,2,70,70]", 0, 1)])


def normalizations():
    for opset in (7, 9, 15):
        yield from grid("BatchNormalization", [IMAGE, *["f32[4]"] * 4], opset=opset)
    yield from grid("BatchNormalization", ["f32[2,4,3]", *["f32[4,3]"] * 4], opset=7, spatial=[0])
    for image in (IMAGE, uniform("f32[1,4,900]", 5, 6)):
        yield from grid("InstanceNormalization", [image, "f32[4]", "f32[4]"], epsilon=[None, 0.1])
    yield from grid("GroupNormalization", [IMAGE, "f32[4]", "f32[4]"], num_groups=[1, 2])
    yield from grid("GroupNormalization", ["f64[2,4,9]", "f64[4]", "f64[4]"], num_groups=[2])
    yield from grid("MeanVarianceNormalization", [IMAGE], axes=[None, [1, 3]])
    yield from grid("LpNormalization", [IMAGE], p=[1, 2], axis=[0, -1])
    yield from grid("LRN", ["f32[1,40,3,3]"], size=[1, 5], alpha=[None, 2.0], beta=[None, 0.5])


def resizes():
    image = "f32[1,2,20,7]"
    rules = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    transforms = {"coordinate_transformation_mode": [*TRANSFORMS, "half_pixel_symmetric"]}
    for target in ([floats(1, 1, 0.7, 2.5)], [None, ints(1, 2, 6, 23)]):
        operands = [image, None, *target]
        yield from grid("Resize", operands, nearest_mode=rules, **transforms)
        yield from grid("Resize", operands, mode=["linear", "cubic"], antialias=BOTH, **transforms)
        yield from grid("Resize", operands, mode=["cubic"], exclude_outside=[1], antialias=BOTH)
    yield from grid("Resize", ["f32[1,1,2,700]", None, None, ints(1, 1, 1, 999)], mode=["linear"])
    yield from grid(
        "Resize", [uniform("u8[1,2,5,7]", 0, 255), None, floats(1, 1, 2, 3)], mode=["linear"]
    )
    policy = {"keep_aspect_ratio_policy": ["not_larger", "not_smaller"]}
    yield from grid("Resize", [image, None, None, ints(9, 9)], axes=[[2, 3]], **policy)
    crop = [image, floats(0, 0, -0.2, 0.1, 1, 1, 0.8, 1.3), None, ints(1, 2, 5, 6)]
    modes = {"mode": ["nearest", "linear"]}
    cropping = {
        "coordinate_transformation_mode": ["tf_crop_and_resize"],
        "extrapolation_value": [3.0],
    }
    yield from grid("Resize", crop, **cropping, **modes)
    yield from grid("Resize", [image, floats(1, 1, 0.6, 1.5)], opset=10, **modes)
    yield from grid("Upsample", [image], opset=7, scales=[[1.0, 1.0, 2.0, 1.5]], **modes)


def samplers():
    options = {"padding_mode": ["zeros", "border", "reflection"], "align_corners": BOTH}
    modes = ["bilinear", "nearest", "bicubic"]
    yield from grid("GridSample", [IMAGE, "f32[2,5,6,2]"], opset=16, mode=modes, **options)
    yield from grid("GridSample", ["f32[1,2,3,4,5]", "f32[1,3,3,3,3]"], **options)
    for theta in ("f32[2,2,3]", "f64[2,2,3]"):
        yield from grid("AffineGrid", [theta, ints(2, 1, 3, 200)], align_corners=BOTH)
    regions = [IMAGE, constant("f32", [[0.3, 1, 7, 6.2], [-3, 2, 12, 2.4]]), ints(1, 0)]
    bins = {"output_height": [2], "output_width": [3], "sampling_ratio": [0, 2]}
    for opset in (10, 16):
        yield from grid("RoiAlign", regions, opset=opset, mode=["avg", "max"], **bins)

    regions = [IMAGE, constant("f32", [[1, 0.4, 1, 6.5, 7], [0, -4, 2, 20, 2], [0, 1, 0, 7, 8]])]
    yield from grid("MaxRoiPool", regions, pooled_shape=[[2, 3], [7, 5]], spatial_scale=[None, 0.5])


def quantizers():
    scales = uniform("f32[4]", 0.005, 0.05)
    for dtype in ("i8", "u8", "i16"):
        yield from grid("QuantizeLinear", [IMAGE, scales, f"{dtype}[4]"])
        yield from grid("DequantizeLinear", [f"{dtype}[3,4]", scales, f"{dtype}[4]"], axis=[-1])
    blocks = ["f32[3,7]", uniform("f32[3,3]", 0.01, 0.05), "i8[3,3]"]
    yield from grid("QuantizeLinear", blocks, block_size=[3])
    yield from grid("DynamicQuantizeLinear", [IMAGE], 3)
    a, b = uniform("u8[2,5,30]", 0, 255), uniform("u8[30,4]", 0, 255)
    middle, step = constant("u8[]", 128), constant("f32[]", 0.02)
    yield from grid("MatMulInteger", [a, b, middle, "u8[4]"])
    yield from grid("MatMulInteger", [a, "u8[30]"])
    result = [constant("f32[]", 0.3), middle]
    yield from grid("QLinearMatMul", [a, step, middle, b, scales, constant("u8[4]", 120), *result])
    x, w = uniform("u8[2,4,9,8]", 0, 255), uniform("u8[4,2,3,2]", 0, 255)
    yield from grid("ConvInteger", [x, w, middle, middle], group=[2], **WINDOW)
    operands = [x, step, middle, w, scales, middle, *result, "i32[4]"]
    yield from grid("QLinearConv", operands, group=[2], **WINDOW)


def recurrent_operands(gates, directions, steps=5):
    def weights(*shape):
        return uniform(f"f32[{directions},{','.join(map(str, shape))}]", -0.4, 0.4)

    lengths = constant("i32[3]", [steps, 1, 3])
    matrices = [weights(6 * gates, 4), weights(6 * gates, 6), weights(12 * gates)]
    return [f"f32[{steps},3,4]", *matrices, lengths, f"f32[{directions},3,6]"]


def recurrent_layers():
    for direction, count in (("reverse", 1), ("bidirectional", 2)):
        shared = {"hidden_size": [6], "direction": [direction], "clip": [None, 0.7]}
        yield from grid(
            "RNN", recurrent_operands(1, count), 2, activations=[["Relu"] * count], **shared
        )
        yield from grid("GRU", recurrent_operands(3, count), 2, linear_before_reset=BOTH, **shared)
        operands = [*recurrent_operands(4, count), f"f32[{count},3,6]", f"f32[{count},18]"]
        yield from grid("LSTM", operands, 3, input_forget=BOTH, **shared)
    yield from grid("LSTM", recurrent_operands(4, 1, steps=200), 3, 7, hidden_size=[6])
    functions = [["HardSigmoid", each, "Softsign"] for each in ("ScaledTanh", "Affine", "Elu")]
    parameters = {"activation_alpha": [[0.3, 0.8]], "activation_beta": [[0.4, 0.6]]}
    operands = recurrent_operands(4, 1)
    yield from grid("LSTM", operands, 3, hidden_size=[6], activations=functions, **parameters)


def attention():
    heads = ["f32[2,4,5,8]", "f32[2,2,3,8]", "f32[2,2,3,6]"]
    cached = [*heads, "f32[2,1,5,7]", "f32[2,2,4,8]", "f32[2,2,4,6]"]
    yield from grid("Attention", cached, 4, 23, qk_matmul_output_mode=[0, 1, 3], scale=[None, 0.2])
    yield from grid("Attention", heads, opset=23, is_causal=BOTH, softcap=[None, 1.5])
    yield from grid("Attention", ["f32[1,1,40,64]", *["f32[1,1,300,64]"] * 2], opset=23)
    yield from grid("Attention", ["f64[1,2,5,8]"] * 3, opset=23)
    rotary = ["f32[2,3,16]", "f32[5,2]", "f32[5,2]", "i64[2,3]"]
    partly = {"num_heads": [2], "rotary_embedding_dim": [4], "interleaved": BOTH}
    yield from grid("RotaryEmbedding", rotary, opset=23, **partly)


def numerics():
    losses = {"reduction": ["none", "sum", "mean"], "ignore_index": [None, 2]}
    operands = ["f32[6,5,7]", "i64[6,7]", uniform("f32[5]", 0.5, 2)]
    yield from grid("NegativeLogLikelihoodLoss", operands, **losses)
    yield from grid("SoftmaxCrossEntropyLoss", operands, 2, **losses)
    yield from grid("DFT", ["f32[2,16,8,2]"], opset=17, axis=[1, 2], inverse=BOTH)
    yield from grid("DFT", ["f32[2,13,1]", constant("i64[]", 10)], onesided=BOTH)
    yield from grid("STFT", ["f32[2,100,1]", constant("i64[]", 7), "f32[32]"], onesided=BOTH)
    for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        yield from grid(op, [constant("i64[]", 333)], periodic=BOTH)
    sizes = [constant("i64[]", each) for each in (10, 128, 16000)]
    yield from grid("MelWeightMatrix", [*sizes, constant("f32[]", 60), constant("f32[]", 7600)])
    for size in (2, 5, 20):
        yield from grid("Det", [f"f32[10,{size},{size}]"])
    for dtype in ("f32", "i64"):
        cube, square = f"{dtype}[3,3,3]", f"{dtype}[3,3]"
        yield from grid("Einsum", [cube], equation=["iij->j", "kja", "...i->...", "i...i"])
        yield from grid("Einsum", [cube, square], equation=["bij,jk", "...j,kj->k...", "abc,de->"])
        yield from grid("Einsum", [square, cube, square], equation=["ia,abc,cj->jbi"])


FAMILIES = [layouts, indexing, convolutions, pools, normalizations, resizes, samplers, quantizers]
FAMILIES += [recurrent_layers, attention, numerics]


class AgreesWithRuntime(unittest.TestCase):
    def test_every_combination_passes(self):
        programs = {
            f"{family.__name__}_{number}": program
            for family in FAMILIES
            for number, program in enumerate(family())
        }
        with tempfile.TemporaryDirectory() as folder:
            for name, program in programs.items():
                Path(folder, name + ".json").write_text(json.dumps(program))
            results = check(Path(folder), "onnxruntime", "--python", sys.executable)
        passed = having(results, "pass")
        others = [
            f"{program['nodes'][0]} at opset {program['opset']}: {results[name]}"
            for name, program in programs.items()
            if name not in passed
        ]
        self.assertFalse(others, "\n".join(others))


if __name__ == "__main__":
    unittest.main()
