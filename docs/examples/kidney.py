"""Paired kidney donation: which exchanges to make now, and which pairs to keep for a better one."""

import numpy as np
import pulp

from unify_cli import Data, Instances, Problem, Stage, State, Virtual

ROUNDS, PAIRS = 10, 40  # an episode's matching rounds, and the pairs that arrive during it
BLOOD_GROUPS = {"O": 0.48, "A": 0.34, "B": 0.14, "AB": 0.04}
GIVES_TO = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1]], bool)  # [donor, patient]
CROSSMATCH_FAILS = np.array([0.2, 0.9])  # for an ordinary and for a highly sensitised patient
TYPES = 8  # whether the donor's blood group suits the patient's, the reverse, and whether the patient is sensitised
LEAVING = 0.01  # the chance of leaving the pool unmatched after each round


def draw_pairs(rng):
    """Patients who cannot take their own donor's kidney."""
    patient, donor = rng.choice(4, (2, 20 * PAIRS), p=list(BLOOD_GROUPS.values()))
    sensitised = (rng.random(20 * PAIRS) < 0.3).astype(int)
    suits = GIVES_TO[donor, patient] & (rng.random(20 * PAIRS) > CROSSMATCH_FAILS[sensitised])
    return (values[~suits][:PAIRS] for values in (patient, donor, sensitised))


def draw_episode(rng):
    patient, donor, sensitised = draw_pairs(rng)
    passes = rng.random((PAIRS, PAIRS)) > CROSSMATCH_FAILS[sensitised]
    return {
        # These two hold throughout, so their step axis has one entry.
        "kind": [4 * GIVES_TO[donor, patient] + 2 * GIVES_TO[patient, donor] + sensitised],
        "suits": [GIVES_TO[donor][:, patient] & passes & ~np.eye(PAIRS, dtype=bool)],
        "arrives": np.arange(ROUNDS)[:, None] == rng.integers(ROUNDS, size=PAIRS),
        "leaves": rng.random((ROUNDS, PAIRS)) < LEAVING,
    }


def generate(count, rng):
    episodes = [draw_episode(rng) for _ in range(count)]
    outcome = {name: np.array([episode[name] for episode in episodes]) for name in episodes[0]}
    return Instances(outcome=outcome, steps=ROUNDS)


def cycles(pool, suits):
    """Every exchange among two or three pairs of the pool, once."""
    for a in pool:
        for b in pool[(pool > a) & suits[a, pool]]:
            if suits[b, a]:
                yield a, b
            for c in pool[(pool > a) & suits[b, pool] & suits[pool, a]]:
                yield a, b, c


def stage(waiting, arrives, leaves, kind, suits, patience):
    """Make the most transplants, where matching a pair forgoes the virtual value of its waiting."""
    present = (waiting * (1 - leaves) + arrives).tolist()
    model = pulp.LpProblem("kidney", pulp.LpMaximize)
    exchanges = {
        cycle: model.add_variable(f"cycle_{index}", cat="Binary")
        for index, cycle in enumerate(cycles(np.flatnonzero(present), suits.astype(bool)))
    }
    matched, recipient = [0] * PAIRS, [0] * PAIRS
    for pair in {pair for cycle in exchanges for pair in cycle}:
        own = {cycle: chosen for cycle, chosen in exchanges.items() if pair in cycle}
        matched[pair] = pulp.lpSum(own.values())
        model += matched[pair] <= 1
        # The pair whose patient gets this donor's kidney, counted from 1.
        recipient[pair] = pulp.lpSum(int(c[c.index(pair) - len(c) + 1] + 1) * chosen for c, chosen in own.items())
    worth = (1 - patience[kind]).tolist()
    model += pulp.lpSum(sum(worth[pair] for pair in cycle) * chosen for cycle, chosen in exchanges.items())
    return Stage(
        model,
        controls={"recipient": recipient},
        cost=-pulp.lpSum(matched),
        next_state={"waiting": [here - gone for here, gone in zip(present, matched, strict=True)]},
    )


def rounds_left(view):
    """Waiting is worth less towards the end, and nothing in the last round."""
    return np.minimum(view.steps - 1 - view.step, 3) / 3


def build(data: Data, episodes: int = 1000):
    patience = Virtual(low=-1, high=3, neutral=0, shape=(TYPES,), centre=0, spread=rounds_left)
    return Problem(
        stage=stage,
        data=generate(episodes, np.random.default_rng(data.seed)),
        virtual={"patience": patience},
        state={"waiting": State(initial=np.zeros(PAIRS, int), low=0, high=1)},
        notes=["The pools are generated. A cost is minus the number of transplants."],
    )
