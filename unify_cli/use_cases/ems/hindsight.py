"""placeholder"""

from unify_cli import Trainer


class Hindsight(Trainer):
    name: str = "hindsight"

    @classmethod
    def of(cls, *a):
        return cls
