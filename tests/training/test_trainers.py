import warnings

import numpy as np
import pytest
from helpers import ROOT, TINY_WSMC, baseline, experiment, newsvendor_problem, store_problem

import unify_cli
from unify_cli import InputError, Instances, Unsupported
from unify_cli.training.env import BatchEnv, Reward

SETTINGS = {
    "es": {"steps": 40_000, "sigma": 0.1, "learning_rate": 0.05},
    "a2c": {"steps": 80_000, "envs": 64, "rollout": 6, "learning_rate": 0.01},
    "ppo": {"steps": 30_000, "envs": 64, "rollout": 12},
    "sac": {"steps": 12_000, "envs": 16, "batch": 64, "learning_rate": 0.005},
    "perturb": {"steps": 40_000, "pairs": 16, "sigma": 0.3},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_each_trainer_learns_to_buy_when_it_is_cheap(name):
    mode = "all-at-once" if name == "perturb" else "sequential"
    problem = store_problem()
    trained = unify_cli.train(problem, mode=mode, trainer={"name": name} | SETTINGS[name])
    cost = trained.evaluate(baselines=["myopic", "oracle"]).set_index("method")["mean_cost"]
    curve = trained.results().tables["learning_curve"]["validation_cost"]
    assert cost[mode] < cost["myopic"] - 0.5 * (cost["myopic"] - cost["oracle"])
    assert curve.min() < curve.iloc[0] - 0.5
    assert trained.results().validation["cost"] == pytest.approx(curve.min())


@pytest.mark.parametrize(
    "trainer", [{"name": "duals", "steps": 8000}, {"name": "perturb", "steps": 200_000, "sigma": 0.05}]
)
def test_a_stand_in_moves_to_the_critical_quantile(trainer):
    trained = unify_cli.train(newsvendor_problem(), model="linear", trainer=trainer)
    order = trained.decide(Instances({"x": [1.5, 2.5]}))["order"]
    np.testing.assert_allclose(order, [31, 41], atol=1.3)


@pytest.mark.parametrize("model", ["mlp", "linear", "none"])
@pytest.mark.parametrize("mode", ["sequential", "all-at-once", "safety-layer", "pure-rl"])
@pytest.mark.parametrize("name", ["es", "a2c", "ppo", "sac"])
def test_any_trainer_works_with_any_learned_mode_and_a_seed_repeats(name, mode, model):
    trainer = {"name": name, "steps": 600, "checks": 2} | (
        {"pairs": 8, "steps": 2000} if name == "es" else {"envs": 32}
    )
    runs = [unify_cli.train(store_problem(20), mode=mode, model=model, trainer=trainer) for _ in range(2)]
    one, other = (run._history.trainings[""].checkpoints for run in runs)
    np.testing.assert_array_equal(one[-1].network.vector(), other[-1].network.vector())
    assert not np.array_equal(one[0].network.vector(), one[-1].network.vector())
    row = runs[0].evaluate(baselines=["oracle"]).iloc[0]
    assert (row["failed"] == 0 or mode == "pure-rl") and not row["gap"] < -1e-9


@pytest.mark.parametrize(("name", "reason"), [("duals", "one stage"), ("perturb", "one action per episode")])
def test_a_pair_that_cannot_work_is_refused_with_the_reason(name, reason):
    with pytest.raises(Unsupported, match=reason):
        unify_cli.train(store_problem(), trainer=name)


@pytest.mark.parametrize("name", ["es", "a2c", "ppo", "sac"])
def test_divergence_is_explained(name):
    with pytest.raises(InputError, match="learning_rate"):
        unify_cli.train(store_problem(20), trainer={"name": name, "steps": 20_000, "learning_rate": 1e37})


@pytest.mark.parametrize(
    "keys",
    [{"mode": mode, "data": {"days": 6}} for mode in ("sequential", "all-at-once", "safety-layer", "pure-rl")]
    + [TINY_WSMC],
)
def test_the_environment_passes_both_checkers(keys):
    from gymnasium.utils.env_checker import check_env as gymnasium_check
    from stable_baselines3.common.env_checker import check_env as sb3_check

    env = unify_cli.make_env("ems", **keys)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gymnasium_check(env, skip_render_check=True)
        sb3_check(env)


def test_shaping_changes_every_return_by_the_same_amount():
    setup = experiment(data={"days": 6})
    problem, rows, returns = setup.problem, np.zeros(5, int), []
    actions = np.random.default_rng(0).uniform(-1, 1, (96, 5, 1))
    for reward in (Reward(), Reward(shaped=False), Reward(shaped=False, delayed=True)):
        env = BatchEnv(setup.mode, problem.model(), reward)
        env.reset(rows, problem.initial_state(5))
        rewards = np.array([env.step(action)[0] for action in actions])
        returns.append(rewards.sum(axis=0) * env.scale)
    assert np.ptp(returns[0] - returns[1]) < 1e-6 < np.ptp(returns[1])
    assert not rewards[:-1].any() and returns[2] == pytest.approx(returns[1])
    assert (-returns[1] >= baseline(setup, "oracle", problem.split.train[0]).cost).all()


def test_the_papers_pure_rl_pays_ten_thousand_for_a_broken_constraint():
    env = unify_cli.make_env("ems", mode="pure-rl", preset="paper", data={"days": 6})
    assert env.reset(seed=0)[0].shape == (289,)
    outcomes = [env.step(np.array([1.0, -1.0]))[1:3] for _ in range(5)]  # 800 lasts four steps of 200
    assert outcomes == [(0, False)] * 4 + [(-10_000, True)]


def test_the_manuals_own_trainer_learns_the_critical_quantile():
    page, names = (ROOT / "docs" / "training.md").read_text(), {}
    exec(page.split("# mine/reinforce.py")[1].split("```")[0], names)
    problem = newsvendor_problem(trainers={"reinforce": names["Reinforce"]})
    trained = unify_cli.train(problem, model="linear", trainer="reinforce")
    np.testing.assert_allclose(trained.decide(Instances({"x": [1.5, 2.5]}))["order"], [31, 41], atol=2)
