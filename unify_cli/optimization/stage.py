"""What a stage function returns, and the numbers in one such PuLP model."""

import itertools
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pulp
from scipy import sparse

from unify_cli.arrays import Array, Layout
from unify_cli.errors import InputError
from unify_cli.optimization.program import Matrix, Structure

NEXT = "next:"  # prefix of a next state among the outputs
LARGEST_SOS = 60  # variables; a group becomes one exclusive pair for every two of them
EXPRESSIONS = (pulp.LpAffineExpression, pulp.LpConstraint)
SCALARS = (int, float, pulp.LpVariable, pulp.LpAffineExpression, np.number, np.bool_)


@dataclass
class Stage:
    """One step's optimisation model. Values are PuLP variables, expressions or numbers, or lists of them.

    With `model=None` the stage has made its decision by other means, and every value is a number.
    """

    model: pulp.LpProblem | None
    controls: Mapping[str, Any]  # the decision; the other variables are recourse
    cost: Any = None  # the real cost, without any virtual term; by default the objective, negated if it is maximised
    next_state: Mapping[str, Any] = field(default_factory=dict)
    report: Mapping[str, Any] = field(default_factory=dict)  # further values to record
    exclusive: Sequence[tuple[Any, Any]] = ()  # pairs of bounded variables >= 0, never both positive

    def lp_text(self) -> str:
        """The model in LP format."""
        if self.model is None:
            return ""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "stage.lp"
            self.model.writeLP(str(path), max_length=sys.maxsize)
            return path.read_text()


@dataclass
class Snapshot:
    """A stage for one value of its inputs. The fields mean what they do in `Program`."""

    names: list[str]
    controls: list[str]
    has_model: bool
    structure: Structure
    objective: Array
    cost: Array
    lower: Array
    upper: Array
    outputs: Layout
    readout: Matrix
    offset: Array


def snapshot(stage: Stage) -> Snapshot:
    """Read the numbers out of a stage, and refuse anything in it that they cannot express."""
    if not isinstance(stage, Stage):
        raise InputError(f"The stage function must return a Stage, not {type(stage).__name__}.")
    model = stage.model
    named = {**stage.controls, **{NEXT + name: value for name, value in stage.next_state.items()}, **stage.report}
    shapes, outputs = {}, []
    for name, value in named.items():
        shapes[name], entries = flattened(name, value)
        outputs += entries
    objective = 0 if model is None or model.objective is None else model.objective
    cost = objective * (1 if model is None else model.sense) if stage.cost is None else stage.cost
    if flattened("cost", cost)[0]:
        raise InputError("The stage's cost must be one expression or number, not a list.")
    constraints = [] if model is None else model.constraints()
    terms = [_terms(expression) for expression in (objective, cost, *outputs, *constraints)]

    pairs = [*stage.exclusive, *_sos_pairs(model)]
    variables = _variables(model, terms, pairs)
    column = {variable.name: index for index, variable in enumerate(variables)}
    starts = np.cumsum([0, *(len(items) for items, _ in terms)])
    values = np.array([value for items, _ in terms for _, value in items], float)
    indices = np.array([column[variable.name] for items, _ in terms for variable, _ in items], int)
    constants = np.array([constant for _, constant in terms], float)
    if not (np.isfinite(constants).all() and np.isfinite(values).all()):
        raise InputError("The stage model holds NaN or infinity.")

    def dense(row: int) -> Array:
        entries = slice(starts[row], starts[row + 1])
        return np.bincount(indices[entries], values[entries], len(column)).astype(float)

    def rows(first: int, last: int) -> Matrix:
        entries, bounds = slice(starts[first], starts[last]), starts[first : last + 1] - starts[first]
        matrix = sparse.csr_array((values[entries], indices[entries], bounds), (last - first, len(column)))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    first_row = 2 + len(outputs)
    senses, sides = np.array([constraint.sense for constraint in constraints]), -constants[first_row:]
    lower, upper = np.array([_bounds(variable) for variable in variables], float).reshape(-1, 2).T
    exclusive = np.array([[column[v.name] for v in pair] for pair in pairs], int).reshape(-1, 2)
    if (lower[exclusive] != 0).any() or (upper[exclusive] == np.inf).any():
        raise InputError(
            "Each variable of an exclusive pair or an SOS group needs the lower bound 0 and an upper bound."
        )
    integer = np.array([_is_integer(variable) for variable in variables], bool)
    return Snapshot(
        names=list(column),
        controls=list(stage.controls),
        has_model=model is not None,
        structure=Structure(rows(first_row, len(terms)), integer, exclusive),
        objective=dense(0) * (1 if model is None else model.sense),
        cost=np.append(dense(1), constants[1]),
        lower=np.concatenate([lower, np.where(senses >= 0, sides, -np.inf)]),
        upper=np.concatenate([upper, np.where(senses <= 0, sides, np.inf)]),
        outputs=Layout(shapes),
        readout=rows(2, first_row),
        offset=constants[2:first_row],
    )


Terms = tuple[list[tuple[Any, float]], float]


def _terms(expression: Any) -> Terms:
    if isinstance(expression, pulp.LpVariable):
        return [(expression, 1.0)], 0.0
    if isinstance(expression, EXPRESSIONS):
        return list(expression.items()), expression.constant
    return [], float(expression)


def flattened(name: str, value: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape of a value that a stage returns, and its entries in order."""
    # NumPy would take a PuLP expression, which has a length, for a sequence.
    if isinstance(value, np.ndarray):
        return value.shape, list(value.flat)
    if isinstance(value, SCALARS):
        return (), [value]
    if not isinstance(value, list | tuple):
        raise InputError(f"The stage's {name} must be a PuLP expression, a number or a list of them.")
    if all(isinstance(part, SCALARS) for part in value):
        return (len(value),), list(value)
    parts = [flattened(name, part) for part in value]
    if len({shape for shape, _ in parts}) > 1:
        raise InputError(f"The lists in the stage's {name} differ in length.")
    return (len(parts), *parts[0][0]), [entry for _, flat in parts for entry in flat]


def _bounds(variable: Any) -> tuple[float, float]:
    low, high = variable.lowBound, variable.upBound
    return -np.inf if low is None else low, np.inf if high is None else high


def _is_integer(variable: Any) -> bool:
    # PuLP 3 keeps any text as a category, and solves all but "Integer" as continuous.
    if variable.cat != pulp.LpInteger and str(variable.cat).lower() != "continuous":
        raise InputError(
            f'The variable {variable.name} has cat={variable.cat!r}. Give "Continuous", "Integer" or "Binary" '
            "when you add it."
        )
    return bool(variable.cat == pulp.LpInteger)


def _sos_pairs(model: Any) -> list[tuple[Any, Any]]:
    """Special ordered sets as exclusive pairs: any two of an SOS1, and any two of an SOS2 that are not neighbours."""
    if model is None:
        return []
    if not hasattr(model, "has_sos"):  # PuLP 3
        kinds = [list(model.sos1.values()), list(model.sos2.values())]
    elif model.has_sos():
        data, named = model.toDataclass(), model.variablesDict()
        kinds = [[{named[name]: w for name, w in group.items()} for group in kind] for kind in (data.sos1, data.sos2)]
    else:
        return []
    pairs = []
    for allowed, groups in enumerate(kinds, 1):
        for weights in groups:
            if len(weights) > LARGEST_SOS:
                raise InputError(f"An SOS group may have {LARGEST_SOS} variables at most. Use binary variables.")
            members = [variable for variable, _ in sorted(weights.items(), key=lambda item: item[1])]
            places = itertools.combinations(range(len(members)), 2)
            pairs += [(members[first], members[second]) for first, second in places if second - first >= allowed]
    return pairs


def _variables(model: Any, terms: Iterable[Terms], pairs: Iterable[tuple[Any, Any]]) -> list[Any]:
    """Sorted by name, because PuLP 3 and 4 order them differently."""
    declared = [] if model is None else [v for v in model.variables() if v.name != "__dummy"]
    used = [variable for items, _ in terms for variable, _ in items]
    paired = [variable for pair in pairs for variable in pair]
    if not all(isinstance(variable, pulp.LpVariable) for variable in paired):
        raise InputError("An exclusive pair must hold two variables, not expressions.")
    by_name: dict[str, Any] = {}
    for variable in {hash(variable): variable for variable in (*declared, *used, *paired)}.values():
        if by_name.setdefault(variable.name, variable) is not variable:
            raise InputError(
                f"Two variables of the stage model have the same name, {variable.name}. "
                "PuLP 3 turns the characters -+[]>/ and spaces into _."
            )
    return [by_name[name] for name in sorted(by_name)]
