"""Drives a kernel and a WHILE node through NVIDIA's cuda-bindings package."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver, nvrtc

COUNT = 100


def check(returned: tuple[Any, ...]) -> Any:
    """Each call returns its status and then its results."""
    status, *results = returned
    if int(status) != 0:
        raise RuntimeError(status)
    return results[0] if results else None


def compile_kernels() -> bytes:
    source = Path(__file__).with_name("kernels.cu").read_bytes()
    program = check(nvrtc.nvrtcCreateProgram(source, b"kernels.cu", 0, [], []))
    check(nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=compute_75"]))
    ptx = bytes(check(nvrtc.nvrtcGetPTXSize(program)))
    check(nvrtc.nvrtcGetPTX(program, ptx))
    return ptx


def main() -> None:
    check(driver.cuInit(0))
    context = check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))
    check(driver.cuCtxSetCurrent(context))
    module = check(driver.cuModuleLoadData(compile_kernels()))
    stream = check(driver.cuStreamCreate(0))
    result = np.empty(COUNT, np.float32)
    values = check(driver.cuMemAlloc(result.nbytes))

    def launch(name: bytes, threads: int, argument: int, kind: type) -> None:
        function = check(driver.cuModuleGetFunction(module, name))
        arguments = ((int(values), argument), (ctypes.c_void_p, kind))
        check(driver.cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, arguments, 0))

    graph = check(driver.cuGraphCreate(0))
    flags = driver.CU_GRAPH_COND_ASSIGN_DEFAULT
    handle = check(driver.cuGraphConditionalHandleCreate(graph, context, 1, flags))
    loop = driver.CUgraphNodeParams()
    loop.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    loop.conditional.handle = handle
    loop.conditional.type = driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    loop.conditional.size = 1
    loop.conditional.ctx = context
    check(driver.cuGraphAddNode(graph, None, None, 0, loop))

    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    body = loop.conditional.phGraph_out[0]
    check(driver.cuStreamBeginCaptureToGraph(stream, body, None, None, 0, mode))
    launch(b"halve", 128, COUNT, ctypes.c_int)
    launch(b"decide", 1, int(handle), ctypes.c_ulonglong)
    check(driver.cuStreamEndCapture(stream))

    launch(b"fill", 128, COUNT, ctypes.c_int)
    check(driver.cuGraphLaunch(check(driver.cuGraphInstantiate(graph, 0)), stream))
    check(driver.cuMemcpyDtoH(result, values, result.nbytes))
    np.testing.assert_array_equal(result, np.arange(COUNT))
    print("right after 5 trips")


if __name__ == "__main__":
    main()
