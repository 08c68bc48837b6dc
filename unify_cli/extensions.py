"""What a use case may add around its problem. None of it changes which decision is best."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False, kw_only=True)
class Extensions:
    """Further keywords of `Problem`: methods, reports and stored details of a use case's own."""

    # Methods
    baselines: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # name -> (Context) -> Policy
    references: tuple[str, ...] = ()  # baselines that `report` needs even when they are not shown
    trainers: Mapping[str, Any] = field(default_factory=dict)  # name -> Trainer subclass
    deploy: Callable[[Any], Any] | None = None  # Policy -> Policy: how all but the oracle act in the field
    remix: Callable[[int, Any], Any] | None = None  # (steps, rng) -> a Problem with about so many steps to practise on
    forgets: bool = False  # any state can start any instance, and is soon forgotten; long runs are then scored faster

    # What a run and `unify check` show
    report: Callable[[Any], None] | None = None  # adds columns, tables and plots to the Results
    examine: Callable[[Any], None] | None = None  # adds to the Findings of `unify check`
    notes: list[str] = field(default_factory=list)  # about the data, shown with every run

    # What is saved with a policy
    layout: Mapping[str, Any] = field(default_factory=dict)  # JSON that must match for the policy to apply
    facts: Mapping[str, Any] = field(default_factory=dict)  # further JSON
