"""Runs a device-side loop through the unmodified quadrants package."""

from typing import Any

import numpy as np
import quadrants as qd

COUNT = 100
TRIPS = 5


def double_repeatedly(values: Any, counter: Any) -> None:
    while qd.graph.do_while(counter):
        for i in range(values.shape[0]):
            values[i] = values[i] * 2
        for _ in range(1):
            counter[()] = counter[()] - 1


def main() -> None:
    qd.init(arch=qd.cuda, enable_fallback=False, offline_cache=False, device_memory_GB=0.125)
    # Quadrants reads its own kind of type, which mypy cannot, from a kernel's annotations.
    double_repeatedly.__annotations__ = {
        "values": qd.types.ndarray(qd.i32, ndim=1),
        "counter": qd.types.ndarray(qd.i32, ndim=0),
    }
    kernel = qd.kernel(graph=True)(double_repeatedly)
    values = qd.ndarray(qd.i32, shape=(COUNT,))
    counter = qd.ndarray(qd.i32, shape=())
    values.from_numpy(np.arange(COUNT, dtype=np.int32))
    counter.from_numpy(np.array(TRIPS, dtype=np.int32))
    kernel(values, counter)
    np.testing.assert_array_equal(values.to_numpy(), np.arange(COUNT) * 2**TRIPS)
    print(f"right after {TRIPS} trips")


if __name__ == "__main__":
    main()
