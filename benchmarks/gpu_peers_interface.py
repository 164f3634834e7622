"""What gpu_peers.py needs of a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.generic]]


@dataclass(frozen=True)
class Prepared:
    # One whole run, which ends when the outputs are complete on the device.
    run: Callable[[], object]
    # The same run, with its outputs brought to the host.
    fetch: Callable[[], list[NDArray[np.generic]]]


class Framework(ABC):
    description: str

    @abstractmethod
    def prepare(self, workload: str, way: str, arrays: Arrays) -> Prepared:
        """`arrays` are the program's inputs and constants. `way` is a column of the table."""
