"""The simple policies that are saved in a network's place when training finds nothing better."""

from unify_cli.policies.context import Context
from unify_cli.policies.network import Fallback
from unify_cli.policies.simple import Constant, Myopic
from unify_cli.simulation import Policy

SIMPLE = {kind.name: kind for kind in (Myopic, Constant)}


def fit_fallbacks(context: Context) -> list[Fallback]:
    """The neutral and the best constant policy. A problem with a stand-in has neither."""
    if context.problem.stand_ins:
        return []
    fallbacks = []
    for name, kind in SIMPLE.items():
        policy = kind(context)
        policy.fit()
        fallbacks.append(Fallback(name, policy.fitted))
    return fallbacks


def fallback_policy(fallback: Fallback, context: Context) -> Policy:
    """The baseline that a fallback names, ready to decide."""
    policy = SIMPLE[fallback.baseline](context)
    policy.fitted = fallback.fitted
    return policy
