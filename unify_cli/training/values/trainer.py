"""The default trainer of learnt values: approximate policy iteration.

Each round rolls out a batch of paths with the present network, turns them into targets for its values, and takes
some steps of Adam towards the latest rounds' targets. An entry's targets come from the solver's bases
(`gradients.py`) or from exact trials (`trials.py`), as the stage allows (`choice.py`).

Short scouting runs first find each entry's range and scale (`survey.py`). Training then goes in cycles of doubling
length, over each of which the learning rate falls to zero (Loshchilov and Hutter, "SGDR", 2017). It ends after a
cycle that gains nothing on the validation instances. Where integers or branches can make the cost jump, which gradients
do not see, further cycles of trials follow for as long as they clearly gain.
"""

from typing import ClassVar, Literal

from unify_cli.policies.learned import Mode
from unify_cli.policies.sequential import Sequential
from unify_cli.settings import Batch, NonNegative, Positive, Share
from unify_cli.training.trainer import Trainer, Training
from unify_cli.training.values.choice import why_no_gradients

# Shares of the budget.
SCOUTING, MOST_SCOUTS = 1 / 24, 3
CYCLES = (1 / 8, 1 / 4, 1 / 2)
CORRECTION, MOST_CORRECTIONS = 1 / 4, 2
COOLING = 0.5  # of the learning rate, from each cycle to the next


class Values(Trainer):
    """The settings of `trainer=values`."""

    defaults_file = "trainer/values"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(5e-4,2e-2))",
        "trace": "interval(0.3,0.95)",
        "exploration": "tag(log,interval(0.005,0.3))",
    }

    name: str = "values"
    targets: Literal["auto", "gradients", "trials"]
    rounds: Batch
    updates: Batch
    batch: Batch
    learning_rate: Positive
    weight_decay: NonNegative
    trace: Share
    exploration: NonNegative
    tolerance: NonNegative
    time_limit: Positive

    def refusal(self, mode: Mode) -> str | None:
        if not isinstance(mode, Sequential) or mode.function is None:
            return "it trains the learnt values of states, and there are none"
        if mode.layer_sizes[-1] * mode.items != mode.step_size:
            return "it needs one network for all steps"
        return why_no_gradients(mode) if self.targets == "gradients" else None

    def train(self, training: Training) -> None:
        from unify_cli.training.values.rounds import Rounds  # brings PyTorch

        rounds, module = Rounds(self, training), training.new_module()
        for _ in range(MOST_SCOUTS if training.start is None else 0):  # an earlier network needs its own edges
            rounds.cycle(module, SCOUTING, self.learning_rate, checks=0)
            if not rounds.adapt():
                break
            module = training.new_module()
        rounds.check(module)
        for number, share in enumerate(CYCLES):
            before = training.best
            rounds.cycle(module, share, self.learning_rate * COOLING**number, checks=max(round(self.checks * share), 1))
            assert before is not None and training.best is not None
            gain = before.validation_cost - training.best.validation_cost
            if number and not training.risk.weight and gain <= self.tolerance * abs(before.validation_cost):
                break
        if rounds.switch_to_trials():
            for _ in range(MOST_CORRECTIONS):
                rounds.cycle(module, CORRECTION, self.learning_rate * COOLING, checks=0)
                checkpoint = training.validate(rounds.steps, module)
                # Trials are noisier than gradients, so their network must win by more than chance.
                if training.best is not None and not checkpoint.clearly_beats(training.best):
                    break
                training.keep(checkpoint)
