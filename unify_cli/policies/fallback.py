"""The simple policies that are saved in a network's place when training finds nothing better."""

from unify_cli.errors import Unsupported
from unify_cli.policies.context import Context
from unify_cli.policies.network import Fallback
from unify_cli.policies.simple import Constant, Myopic
from unify_cli.simulation import Policy


def fit_fallbacks(context: Context) -> list[Fallback]:
    """The neutral and the best constant policy, as far as the problem has them."""
    fallbacks = []
    try:
        Myopic(context)
        fallbacks.append(Fallback("myopic"))
        constant = Constant(context)
        constant.fit()
        fallbacks.append(Fallback("constant", constant.values))
    except Unsupported:
        pass
    return fallbacks


def fallback_policy(fallback: Fallback, context: Context) -> Policy:
    """The baseline that a fallback names, ready to decide."""
    if fallback.values is None:
        return Myopic(context)
    constant = Constant(context)
    constant.values = fallback.values
    return constant
