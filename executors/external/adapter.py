"""Serves one Python backend to Lockstep, on the socket at descriptor 3.

A message is its size and then fields, each its size and then bytes; sizes are 64-bit little-endian.
A tensor is two fields: its type, as "f32[2,3]", and its data.

    load MODULE                -> ok FLAGS_AS_JSON forks|serves
    compile MODEL FLAG_VALUE...-> ok HANDLE
    run HANDLE TENSOR...       -> ok TENSOR...
    release HANDLE                (no reply)

In place of "ok" there may be "unsupported" or "error", with a message. Packages are imported only
when needed, because start-up is paid again after every crash.

A backend that "forks" pays it once. After loading, this process only takes sockets. For each it
forks a copy that serves the other requests, and sends that copy's wait status as a native int.
"""

from __future__ import annotations

import gc
import importlib
import itertools
import json
import os
import re
import socket
import struct
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

SIZE = struct.Struct("<Q")
NUMPY_NAMES = {"bool": "bool", "bf16": "bfloat16"} | {
    f"{name[0]}{bits}": f"{name}{bits}"
    for name in ("int", "uint", "float")
    for bits in (8, 16, 32, 64)
}
LOCKSTEP_NAMES = {theirs: ours for ours, theirs in NUMPY_NAMES.items()}
ONNX_BFLOAT16 = 16
# A NumPy type that only carries the bits, for a runtime that takes no ml_dtypes array.
BFLOAT16_BITS = [("bfloat16", "u2")]

Run = Callable[[list[Any]], Sequence[Any]]


class Flag(NamedTuple):
    name: str
    summary: str
    values: Sequence[Any]


class Runtime(Protocol):
    flags: list[Flag]

    def compile(self, model: bytes, **flags: Any) -> Run: ...


def numpy_type(name: str, runtime: Runtime) -> Any:
    if name != "bf16":
        return NUMPY_NAMES[name]
    if isinstance(runtime, OnnxRuntime):
        return BFLOAT16_BITS
    return importlib.import_module("ml_dtypes").bfloat16


class Deferred(types.ModuleType):
    """Stands in for a module, and imports it when one of its names is first read."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def import_onnx() -> Any:
    """ml_dtypes can take several times as long to import as all the rest of onnx, and many backends
    never need it. Only onnx's own modules see the stand-ins: a later import gets the real one."""
    names = [name for name in ("ml_dtypes", "onnx._mapping") if name not in sys.modules]
    stand_ins = {name: Deferred(name) for name in names}
    sys.modules.update(stand_ins)
    try:
        onnx = importlib.import_module("onnx")
    finally:
        for stand_in in stand_ins.values():
            stand_in.withdraw()
    vars(onnx).setdefault("_mapping", Deferred("onnx._mapping"))
    return onnx


class OnnxBackend:
    """A module or class with the onnx.backend interface."""

    def __init__(self, name: str) -> None:
        onnx = import_onnx()
        self.backend = import_backend(name)
        declared = getattr(self.backend, "LOCKSTEP_FLAGS", {})
        self.flags = [Flag(flag, f"Passed to {name}", values) for flag, values in declared.items()]
        supports = getattr(self.backend, "supports_device", lambda device: device == "CPU")
        self.devices = [device for device in ("CPU", "CUDA") if supports(device)] or ["CPU"]
        if len(self.devices) > 1:
            self.flags.append(Flag("onnx_device", "The device passed to prepare()", self.devices))
        allow_unknown_ranks(onnx)

    def compile(self, model: bytes, **flags: Any) -> Run:
        device = flags.pop("onnx_device", self.devices[0])
        proto = with_output_ranks(model)
        compatible = getattr(self.backend, "is_compatible", None)
        if compatible is not None and not compatible(proto):
            raise NotImplementedError("is_compatible() declined the model")
        prepared = self.backend.prepare(proto, device, **flags)

        def run(inputs: list[Any]) -> Sequence[Any]:
            outputs = prepared.run(inputs)
            if isinstance(outputs, Mapping):
                return [outputs[output.name] for output in proto.graph.output]
            return outputs if isinstance(outputs, (list, tuple)) else [outputs]

        return run


def import_backend(name: str) -> Any:
    """Takes `package.module` or `folder/file.py`, either with `:Class` after it."""
    module, _, attribute = name.partition(":")
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module[: -len(".py")]))
        if not os.path.isfile(os.path.join(folder, module + ".py")):
            raise FileNotFoundError(name)
        sys.path.insert(0, folder)
    backend = importlib.import_module(module)
    if attribute:
        backend = getattr(backend, attribute)
    if not hasattr(backend, "prepare"):
        raise TypeError(f"{name} has no prepare(): name a module or MODULE:CLASS that has one")
    return backend


def with_output_ranks(model: bytes) -> Any:
    """Sizes stay open, so that a fault in ONNX's shape inference cannot become the backend's."""
    import onnx

    proto = onnx.load_from_string(model)
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    for output, known in zip(proto.graph.output, inferred):  # noqa: B905 (Python 3.9)
        if known.type.tensor_type.HasField("shape"):
            output.type.tensor_type.shape.SetInParent()
            for _ in known.type.tensor_type.shape.dim:
                output.type.tensor_type.shape.dim.add()
    return proto


def allow_unknown_ranks(onnx: Any) -> None:
    """Backend.prepare() calls ONNX's checker, which wants ranks that only a run can tell."""
    check_model = onnx.checker.check_model

    def check(model: Any, *arguments: Any, **options: Any) -> None:
        if isinstance(model, onnx.ModelProto):
            model = onnx.load_from_string(model.SerializeToString())
            for value in [*model.graph.input, *model.graph.output]:
                value.type.tensor_type.shape.SetInParent()
        check_model(model, *arguments, **options)

    onnx.checker.check_model = check


class OnnxRuntime:
    def __init__(self) -> None:
        import onnxruntime

        levels = onnxruntime.GraphOptimizationLevel
        self.levels = {
            "all": levels.ORT_ENABLE_ALL,
            "extended": levels.ORT_ENABLE_EXTENDED,
            "basic": levels.ORT_ENABLE_BASIC,
            "disabled": levels.ORT_DISABLE_ALL,
        }
        # Azure's provider only forwards to a web service.
        providers = [p for p in onnxruntime.get_available_providers() if not p.startswith("Azure")]
        self.flags = [
            Flag("optimization_level", "How much it rewrites the graph", list(self.levels)),
            Flag("execution_provider", "What runs the operators", providers),
        ]
        onnxruntime.set_default_logger_severity(4)

    def compile(self, model: bytes, **flags: Any) -> Run:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = self.levels[flags["optimization_level"]]
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        providers = [flags["execution_provider"]]
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
        names = [value.name for value in session.get_inputs()]
        if any("bfloat16" in v.type for v in [*session.get_inputs(), *session.get_outputs()]):
            return lambda inputs: self.run_with_bfloat16(session, dict(pairs(names, inputs)))
        return lambda inputs: session.run(None, dict(pairs(names, inputs)))

    @staticmethod
    def run_with_bfloat16(session: Any, feeds: dict[str, Any]) -> Sequence[Any]:
        """Its NumPy interface has no bfloat16, so the bits go through OrtValue."""
        import ctypes

        import numpy as np
        from onnxruntime import OrtValue

        def wrap(array: Any) -> Any:
            if array.dtype != BFLOAT16_BITS:
                return OrtValue.ortvalue_from_numpy(array)
            return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view("u2"), ONNX_BFLOAT16)

        def unwrap(value: Any) -> Any:
            if value.element_type() != ONNX_BFLOAT16:
                return value.numpy().copy()
            data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
            return np.frombuffer(data, BFLOAT16_BITS).reshape(value.shape())

        values = {name: wrap(array) for name, array in feeds.items()}
        return [unwrap(value) for value in session.run_with_ort_values(None, values)]


class ReferenceEvaluator:
    def __init__(self) -> None:
        self.evaluator = importlib.import_module("onnx.reference").ReferenceEvaluator
        self.flags: list[Flag] = []
        importlib.import_module("warnings").simplefilter("ignore")

    def compile(self, model: bytes, **flags: Any) -> Run:
        session = self.evaluator(model)
        return lambda inputs: session.run(None, dict(pairs(session.input_names, inputs)))


class OpenVino:
    def __init__(self) -> None:
        self.core = importlib.import_module("openvino").Core()
        self.flags = [
            Flag("openvino_device", "The device to compile for", self.core.available_devices)
        ]

    def compile(self, model: bytes, **flags: Any) -> Run:
        # By default it lowers float32 to whatever the processor does fastest.
        options = {"EXECUTION_MODE_HINT": "ACCURACY"}
        compiled = self.core.compile_model(
            self.core.read_model(model), flags["openvino_device"], options
        )
        return lambda inputs: compiled(inputs).to_tuple()


WRAPPED: dict[str, Callable[[], Runtime]] = {
    "onnxruntime": OnnxRuntime,
    "onnx.reference": ReferenceEvaluator,
    "openvino": OpenVino,
}


def pairs(keys: Sequence[Any], values: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    if len(keys) != len(values):
        raise ValueError(f"the backend takes {len(keys)} values, not {len(values)}")
    return ((key, values[i]) for i, key in enumerate(keys))


def spelling(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def decode_tensor(type_name: bytes, data: bytes, runtime: Runtime) -> Any:
    import numpy as np

    name, _, sizes = type_name.decode()[:-1].partition("[")
    shape = [int(size) for size in sizes.split(",") if size]
    return np.frombuffer(data, numpy_type(name, runtime)).reshape(shape).copy()


def encode_tensor(value: Any, runtime: Runtime) -> list[bytes]:
    import numpy as np

    array = np.asarray(value)
    name = "bf16" if array.dtype.names == ("bfloat16",) else LOCKSTEP_NAMES.get(array.dtype.name)
    if name is None:
        raise TypeError(f"an output is a {type(value).__name__} of {array.dtype}, not a tensor")
    data = array.astype(numpy_type(name, runtime), copy=False).tobytes()
    return [f"{name}[{','.join(map(str, array.shape))}]".encode(), data]


class Server:
    """Has a method for each request."""

    def __init__(self) -> None:
        self.runtime: Runtime
        self.forks = False
        self.compiled: dict[bytes, Run] = {}
        self.handles = itertools.count()

    def load(self, module: bytes) -> list[bytes]:
        name = os.fsdecode(module)
        try:
            self.runtime = WRAPPED[name]() if name in WRAPPED else OnnxBackend(name)
        except ModuleNotFoundError as error:
            package = (error.name or name).partition(".")[0]
            raise ImportError(
                f"{error}. Install it with `{sys.executable} -m pip install {package}`, put it on "
                "PYTHONPATH, or pick another interpreter with --python PATH"
            ) from None
        flags = [
            f._replace(values=[*map(spelling, f.values)])._asdict() for f in self.runtime.flags
        ]
        # Another backend may have started threads or a GPU's driver, which do not survive a fork.
        self.forks = isinstance(self.runtime, OnnxRuntime)
        return [json.dumps(flags).encode(), b"forks" if self.forks else b"serves"]

    def compile(self, model: bytes, *spelled: bytes) -> list[bytes]:
        flags = {
            flag.name: next(value for value in flag.values if spelling(value) == text.decode())
            for flag, text in pairs(self.runtime.flags, spelled)
        }
        handle = b"%d" % next(self.handles)
        self.compiled[handle] = self.runtime.compile(model, **flags)
        return [handle]

    def run(self, handle: bytes, *fields: bytes) -> list[bytes]:
        inputs = [decode_tensor(*pair, self.runtime) for pair in pairs(fields[::2], fields[1::2])]
        outputs = self.compiled[handle](inputs)
        return [field for output in outputs for field in encode_tensor(output, self.runtime)]

    def answer(self, command: bytes, *arguments: bytes) -> list[bytes] | None:
        if command == b"release":
            del self.compiled[arguments[0]]
            return None
        try:
            return [b"ok", *getattr(self, command.decode())(*arguments)]
        except Exception as error:
            status = b"unsupported" if means_not_implemented(error) else b"error"
            return [status, f"{type(error).__name__}: {error}".strip().encode(errors="replace")]


def means_not_implemented(error: BaseException) -> bool:
    # ONNX's own runner skips on a SkipTest. The last two phrases are those of ONNX Runtime, for an
    # opset that is too new, and of OpenVINO.
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    phrases = r"not[ _]?implemented|SkipTest|only \*guarantees\* support|No conversion rule found"
    if re.search(phrases, f"{kinds} {error}", re.IGNORECASE):
        return True
    return error.__cause__ is not None and means_not_implemented(error.__cause__)


def split_fields(body: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(body):
        start = end + SIZE.size
        end = start + SIZE.unpack_from(body, end)[0]
        yield body[start:end]


def serve(connection: socket.socket, server: Server) -> None:
    """Until the socket closes, or a backend that forks has been loaded."""
    connection.set_inheritable(False)
    with connection.makefile("rb") as requests:
        while not server.forks and (header := requests.read(SIZE.size)):
            reply = server.answer(*split_fields(requests.read(SIZE.unpack(header)[0])))
            if reply is not None:
                body = b"".join(SIZE.pack(len(field)) + field for field in reply)
                connection.sendall(SIZE.pack(len(body)) + body)


def serve_in_copies(connection: socket.socket, server: Server) -> None:
    # So that a copy's collector leaves the pages of these objects shared.
    gc.freeze()
    while descriptors := socket.recv_fds(connection, 1, 1)[1]:
        copy = os.fork()
        if copy == 0:
            connection.close()
            server.forks = False
            return serve(socket.socket(fileno=descriptors[0]), server)
        os.close(descriptors[0])
        connection.sendall(struct.pack("i", os.waitpid(copy, 0)[1]))


def main() -> None:
    # By default each of the threads of NumPy's OpenBLAS spins for a tenth of a second when idle.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    connection = socket.socket(fileno=3)
    server = Server()
    serve(connection, server)
    if server.forks:
        serve_in_copies(connection, server)
    # A backend's threads must not keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
