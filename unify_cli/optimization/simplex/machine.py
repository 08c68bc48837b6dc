"""Runs the simplex in Python for a few solves, and as machine code from then on.

Loading Numba takes about half a second, and compiling takes several the first time, which a command that makes a few
decisions should not pay. Both ways run the same functions and give the same bits, so the switch changes no answer.
"""

import inspect
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from unify_cli.arrays import digest
from unify_cli.optimization.simplex import basis, dual, lanes, search, singletons

PATIENCE = 0.4  # seconds of solving in Python, in the life of a process
SECONDS_PER_ENTRY = 1.5e-5  # roughly, for one solve in Python


class Machine:
    """Calls `solve_lanes` in whichever way is expected to finish first."""

    def __init__(self) -> None:
        self.compiled: Callable[..., None] | None = None
        self.spent = 0.0
        self.lock = threading.Lock()

    def run(self, entries: int, *arguments: Any) -> None:
        """`entries` measures the work: the matrix's entries, times how often each is expected to be visited."""
        if self.compiled is None and self.spent + entries * SECONDS_PER_ENTRY > PATIENCE:
            self.load()
        if self.compiled is not None:
            self.compiled(*arguments)
            return
        started = time.thread_time()
        with np.errstate(all="ignore"):
            lanes.solve_lanes(*arguments)
        self.spent += time.thread_time() - started

    @contextmanager
    def sample_of(self, repeats: int) -> Iterator[None]:
        """The solves within are a sample of so many like them. If those would outlast the patience, load at once."""
        before = self.spent
        yield
        if (self.spent - before) * repeats > PATIENCE:
            self.load()

    def load(self) -> None:
        """Use machine code from now on."""
        with self.lock:
            if self.compiled is None:
                self.compiled = _compile()


def _compile() -> Callable[..., None]:
    import numba
    from numba.extending import register_jitable

    # Nothing is allocated, so Numba's reference counting can be left out.
    options: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    modules = (basis, dual, search, singletons, lanes)
    for module in modules:
        for _, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__:
                register_jitable(forceinline=True, **options)(function)
    # Numba's cache notices changes to one file only, but is kept by the function's name.
    version = digest(*(Path(str(module.__file__)).read_bytes() for module in modules))
    lanes.solve_lanes.__qualname__ = f"solve_lanes_{version[:12]}"
    compiled: Callable[..., None] = numba.njit(cache=True, nogil=True, **options)(lanes.solve_lanes)
    return compiled


MACHINE = Machine()
