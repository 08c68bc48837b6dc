"""Numbers that notice what a stage function does with them.

No amount of sampling proves a function affine: `0 if weekday == 5 else 30` is 30 almost everywhere. So the function is
called with floats that record two things:

- A *guard* is a value that decided which way Python went: a comparison, an index, a dictionary's key.
- An *atom* is the result of a step that is not linear, such as a rounding, `np.maximum` or `1 / efficiency`.

A call can then be repeated with its guards forced and its atoms set freely. Along that one path the stage is a
polynomial in its inputs and atoms, which `fitting.py` recovers. What PuLP does with the numbers is not recorded.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.compiling.graph import Graph, Operation

NUMBERS = (int, float, np.integer, np.floating, np.bool_)
LINEAR = (np.add, np.subtract, np.negative, np.positive)
LONG_SUM = 16  # terms; an array's sum of this many is kept whole, so that it need not be probed term by term


class NotCompilable(Exception):
    """The stage must be rebuilt for each solve. The message completes "... needs a stage that compiles, but"."""


class Trace:
    """One call of the stage function. With `forced` values of its guards and atoms, it repeats an earlier path."""

    def __init__(self, graph: Graph, forced: dict[int, float] | None = None) -> None:
        self.graph, self.forced = graph, forced
        self.guards: dict[int, float] = {}
        self.atoms: dict[int, float] = {}
        self.sums: set[int] = set()  # the atoms that are linear
        self.escaped: set[str] = set()  # inputs that were turned into plain floats, and so out of sight
        self.open = True

    def arguments(self, point: Array) -> dict[str, Any]:
        """The stage function's arguments for this value of its inputs."""
        numbers = np.empty(len(point), object)
        numbers[:] = [Traced(value, self, node, 1) for node, value in enumerate(point.tolist())]
        named = self.graph.inputs.unpack(numbers)
        return {name: values.view(TracedArray) if values.ndim else values.item() for name, values in named.items()}

    def apply(self, operation: Operation, *operands: Any) -> "Traced":
        """The result of a NumPy function of numbers, some of which are traced."""
        traced = [operand for operand in operands if isinstance(operand, Traced)]
        if operation is np.true_divide and isinstance(operands[1], Traced):
            return self.apply(np.multiply, operands[0], self.apply(np.reciprocal, operands[1]))
        nodes = [each.node if isinstance(each, Traced) else self.graph.constant(float(each)) for each in operands]
        node = self.graph.node(operation, *nodes)
        with np.errstate(all="ignore"):
            value = float(operation(*map(_plain, operands)))
        if operation in LINEAR or (operation in (np.multiply, np.true_divide) and len(traced) == 1):
            linear = all(each.terms for each in traced)
            return Traced(value, self, node, sum(each.terms for each in traced) if linear else 0)
        if operation is np.multiply and not self.graph.uses[nodes[0]] & self.graph.uses[nodes[1]]:
            return Traced(value, self, node, 0)  # a product of different inputs is left to the fit
        return Traced(self._note(self.atoms, node, value), self, node, 0)

    def guard(self, number: "Traced") -> float:
        """The value on which Python may now branch."""
        return self._note(self.guards, number.node, _plain(number))

    def whole_sum(self, number: "Traced") -> "Traced":
        """A long linear sum as an atom of its own."""
        self.sums.add(number.node)
        return Traced(self._note(self.atoms, number.node, _plain(number)), self, number.node, 1)

    def _note(self, record: dict[int, float], node: int, value: float) -> float:
        if self.forced is not None:
            if node not in self.forced:
                names = " and ".join(sorted(self.graph.uses[node]))
                raise NotCompilable(f"it compares or rounds {names} in a way that cannot be followed")
            value = self.forced[node]
        record[node] = value
        return value


def _plain(number: Any) -> float:
    return float.__float__(number) if isinstance(number, float) else float(number)


def _is_watched(number: "Traced") -> bool:
    """Whether the user's code called the method that asks, and not PuLP's."""
    return number.trace.open and not sys._getframe(2).f_globals.get("__name__", "").startswith("pulp")


def _arithmetic(operation: Operation, python: Operation, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Traced", *others: Any) -> Any:
        if not all(isinstance(other, NUMBERS) for other in others):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        return self.trace.apply(operation, *operands) if _is_watched(self) else python(*map(_plain, operands))

    return method


def _comparison(operation: Operation) -> Callable[..., Any]:
    def method(self: "Traced", other: Any = 0.0) -> Any:
        if not isinstance(other, NUMBERS):
            return NotImplemented
        if not _is_watched(self):
            return bool(operation(_plain(self), _plain(other)))
        return bool(self.trace.guard(self.trace.apply(operation, self, other)))

    return method


class Traced(float):
    """A float that knows its node. `terms` counts the inputs in it, or is zero if it is not linear in them."""

    trace: Trace
    node: int
    terms: int

    def __new__(cls, value: float, trace: Trace, node: int, terms: int) -> "Traced":
        number = super().__new__(cls, value)
        number.trace, number.node, number.terms = trace, node, terms
        return number

    __add__, __radd__ = _arithmetic(np.add, operator.add), _arithmetic(np.add, operator.add, True)
    __sub__, __rsub__ = _arithmetic(np.subtract, operator.sub), _arithmetic(np.subtract, operator.sub, True)
    __mul__, __rmul__ = _arithmetic(np.multiply, operator.mul), _arithmetic(np.multiply, operator.mul, True)
    __pow__, __rpow__ = _arithmetic(np.power, operator.pow), _arithmetic(np.power, operator.pow, True)
    __mod__, __rmod__ = _arithmetic(np.mod, operator.mod), _arithmetic(np.mod, operator.mod, True)
    __truediv__ = _arithmetic(np.true_divide, operator.truediv)
    __rtruediv__ = _arithmetic(np.true_divide, operator.truediv, True)
    __floordiv__ = _arithmetic(np.floor_divide, operator.floordiv)
    __rfloordiv__ = _arithmetic(np.floor_divide, operator.floordiv, True)
    __neg__, __pos__ = _arithmetic(np.negative, operator.neg), _arithmetic(np.positive, operator.pos)
    __abs__, __trunc__ = _arithmetic(np.absolute, abs), _arithmetic(np.trunc, np.trunc)
    __floor__, __ceil__ = _arithmetic(np.floor, np.floor), _arithmetic(np.ceil, np.ceil)
    __lt__, __le__, __eq__ = _comparison(np.less), _comparison(np.less_equal), _comparison(np.equal)
    __gt__, __ge__, __ne__ = _comparison(np.greater), _comparison(np.greater_equal), _comparison(np.not_equal)
    __bool__ = _comparison(np.not_equal)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __round__(self, digits: Any = None) -> Any:
        factor = 10.0 ** (digits or 0)
        return self.trace.apply(np.rint, self * factor) / factor

    def __int__(self) -> int:
        return int(self.trace.guard(self.trace.apply(np.trunc, self)) if _is_watched(self) else _plain(self))

    __index__ = __int__

    def __hash__(self) -> int:
        return hash(self.trace.guard(self) if _is_watched(self) else _plain(self))

    def __float__(self) -> float:
        if _is_watched(self):
            self.trace.escaped |= self.trace.graph.uses[self.node]
        return _plain(self)

    def is_integer(self) -> bool:
        """Whether the number is whole."""
        return bool(self % 1 == 0)

    def item(self) -> "Traced":
        """Itself, as with the NumPy scalar that it stands for."""
        return self

    def __deepcopy__(self, memo: Any) -> "Traced":
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return _ufunc(ufunc, method, operands, options)


class TracedArray(np.ndarray):
    """An array of traced numbers. Its comparisons are atoms, so `np.where` on them needs no branch."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *operands: Any, **options: Any) -> Any:
        return _ufunc(ufunc, method, operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            return _wrapped(_elementwise(np.where, 3)(*map(_objects, arguments)))
        return _wrapped(super().__array_function__(function, types, arguments, options))

    def astype(self, dtype: Any, *_: Any, **__: Any) -> Any:
        """Keeps the numbers traced, and rounds them as the type would."""
        kind = np.dtype(dtype).kind
        return np.trunc(self) if kind in "iu" else self != 0 if kind == "b" else self.copy()

    def round(self, decimals: Any = 0, out: Any = None) -> Any:
        """Rounds each number."""
        return np.rint(self * 10.0**decimals) / 10.0**decimals


# On truth values, which are all that an input's comparison gives, the bitwise operators are the logical ones.
LOGICAL = {np.bitwise_and: np.logical_and, np.bitwise_or: np.logical_or, np.invert: np.logical_not}


def _ufunc(ufunc: Any, method: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    out = options.pop("out", (None,))[0]
    options.pop("dtype", None)
    if ufunc is not np.matmul:
        ufunc = _elementwise(LOGICAL.get(ufunc, ufunc), ufunc.nin)
    result = _wrapped(getattr(ufunc, method)(*map(_objects, operands), **options))
    if out is None:
        return result
    out[...] = result
    return out


def _elementwise(operation: Operation, count: int) -> Any:
    def one(*operands: Any) -> Any:
        traced = [operand for operand in operands if isinstance(operand, Traced)]
        if traced and all(isinstance(operand, NUMBERS) for operand in operands):
            return traced[0].trace.apply(operation, *operands)
        if operation is np.where:
            return operands[1] if operands[0] else operands[2]
        # Plain numbers, or PuLP's objects, which NumPy hands to their own operators.
        return operation(*(each if isinstance(each, NUMBERS) and not traced else _objects(each) for each in operands))

    return np.frompyfunc(one, count, 1)


def _objects(value: Any) -> Array:
    if isinstance(value, np.ndarray | list | tuple):
        return np.asarray(value, object)
    holder = np.empty((), object)
    holder[()] = value
    return holder


def _wrapped(result: Any) -> Any:
    """A result of NumPy's, with its long sums made atoms, and as a `TracedArray` if it holds traced numbers."""
    if isinstance(result, Traced):
        return result.trace.whole_sum(result) if result.terms >= LONG_SUM else result
    if isinstance(result, np.ndarray) and result.dtype == object:
        if result.ndim == 0:
            return _wrapped(result.item())
        if any(isinstance(each, Traced) for each in result.flat):
            return np.frompyfunc(_wrapped, 1, 1)(np.asarray(result)).view(TracedArray)
    return result
