"""The built-in network and a user's own: training, saving, and leaving the caller's state alone."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, newsvendor_problem, store_problem
from torch import nn

import unify_cli
from unify_cli import InputError, Instances, Network, Optimiser, Trainer, tensor
from unify_cli.policies.modules import Mlp, UserModule, freeze

TRAINERS = {
    "es": {"steps": 6000, "pairs": 16, "sigma": 0.2, "learning_rate": 0.05},
    "a2c": {"steps": 1500, "envs": 32},
    "ppo": {"steps": 600, "envs": 32},
    "sac": {"steps": 600, "envs": 32, "batch": 32},
    "perturb": {"steps": 3000},
    "duals": {"steps": 1000},
}


def with_buffers(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.1), nn.Linear(6, outputs))


class Recurrent(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.cell, self.head = nn.GRU(1, 3, batch_first=True), nn.Linear(3, outputs)

    def forward(self, features):
        return self.head(self.cell(features[..., None])[0][:, -1])


def generators():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002


@pytest.mark.parametrize(("activation", "layer"), [("tanh", nn.Tanh), ("relu", nn.ReLU), ("silu", nn.SiLU)])
def test_both_forward_passes_match_plain_pytorch_on_each_slice(activation, layer):
    rng = np.random.default_rng(0)
    network = Network.initial([3, 5, 2], rng, activation)
    assert not network(rng.normal(size=(4, 3))).any()
    network = network.with_vector(rng.normal(size=len(network.vector())))
    plain = nn.Sequential(nn.Linear(3, 5), layer(), nn.Linear(5, 2))
    for linear, weight, bias in zip(plain[::2], network.weights, network.biases, strict=True):
        linear.load_state_dict({"weight": tensor(weight.T), "bias": tensor(bias)})
    wide = rng.normal(size=(4, 6))
    expected = torch.hstack([plain(tensor(wide[:, :3])), plain(tensor(wide[:, 3:]))]).detach().numpy()
    reloaded = Network.from_arrays(freeze(Mlp(network)).arrays())
    for action in (network(wide), Mlp(network)(tensor(wide)).detach().numpy(), reloaded(wide)):
        np.testing.assert_allclose(action, expected, atol=1e-5)


@pytest.mark.parametrize("factory", [with_buffers, Recurrent])
def test_each_member_of_a_population_reads_its_own_rows(factory):
    rng = np.random.default_rng(0)
    frozen = freeze(UserModule(factory, 4, 2))
    vectors, features = rng.normal(size=(3, len(frozen.vector()))), rng.normal(size=(6, 4))
    alone = [frozen.with_vector(vector)(rows) for vector, rows in zip(vectors, np.split(features, 3), strict=True)]
    np.testing.assert_allclose(frozen.with_vector(vectors)(features), np.vstack(alone), atol=1e-5)


def test_the_optimiser_matches_pytorchs_class_and_schedule():
    ours, theirs = nn.Linear(3, 2), nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    optimiser = Optimiser(ours, 0.1, 5, decay=0.2)
    reference = torch.optim.AdamW(theirs.parameters(), 0.1, (0.9, 0.99), 1e-12, 0.2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(reference, 5)
    for features in torch.randn(5, 4, 3):
        optimiser.step(ours(features).square().mean())
        reference.zero_grad()
        theirs(features).square().mean().backward()
        reference.step()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", TRAINERS)
def test_any_trainer_trains_a_users_network_repeatably_and_leaves_the_generators_alone(name):
    problem = newsvendor_problem(200, network=with_buffers)
    vectors = []
    for _ in range(2):
        torch.rand(1), np.random.random()  # noqa: NPY002
        before = generators(), torch.get_num_threads()
        trained = unify_cli.train(problem, trainer={"name": name, "checks": 2} | TRAINERS[name])
        assert (generators(), torch.get_num_threads()) == before
        vectors.append([checkpoint.network.vector() for checkpoint in trained._history.trainings[""].checkpoints])
    assert len(vectors[0][0]) == sum(weight.numel() for weight in with_buffers(2, 1).parameters())
    assert not np.array_equal(vectors[0][0], vectors[0][-1])
    np.testing.assert_array_equal(*vectors)


def test_a_users_network_is_saved_with_its_buffers_and_needs_the_same_network_to_load(tmp_path):
    trained = unify_cli.train(newsvendor_problem(network=with_buffers), trainer={"steps": 6000})
    rows, path = Instances({"x": [1.5, 2.5]}), tmp_path / "policy.npz"
    np.testing.assert_allclose(trained.decide(rows)["order"], [31, 41], atol=2)
    trained.save(path)
    with np.load(path, allow_pickle=False) as arrays:
        assert any(name.endswith("running_mean") and arrays[name].any() for name in arrays)
    before = generators()
    loaded = unify_cli.load(path, newsvendor_problem(network=with_buffers))
    assert generators() == before
    np.testing.assert_array_equal(loaded.decide(rows)["order"], trained.decide(rows)["order"])
    for other in (None, nn.Linear):
        with pytest.raises(InputError, match="network"):
            unify_cli.load(path, newsvendor_problem(network=other)).decide(rows)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda inputs, outputs: np.tanh, "torch.nn.Module"),
        (lambda inputs, outputs: nn.Identity(), "no weights"),
        (lambda inputs, outputs: nn.Linear(inputs, outputs + 1), r"returns \(3, 2\)"),
        (lambda inputs, outputs: nn.Linear(inputs + 1, outputs), "fails on that input"),
    ],
)
def test_a_network_that_does_not_fit_is_explained(factory, message):
    with pytest.raises(InputError, match=message):
        unify_cli.train(newsvendor_problem(50, network=factory))


class Harmful(Trainer):
    """Offers only a network whose output is far too high."""

    name: str = "harmful"

    def train(self, training):
        network = training.new_network()
        training.reached(self.steps, network.with_vector(np.full(len(network.vector()), 5.0)))


@pytest.mark.parametrize("network", [None, nn.Linear])
def test_a_saved_policy_is_never_worse_than_the_constant_on_validation(network, tmp_path):
    problem = store_problem(network=network, trainers={"harmful": Harmful})
    unify_cli.train(problem, trainer="harmful").save(tmp_path / "policy.npz")
    table = unify_cli.load(tmp_path / "policy.npz", problem).evaluate(baselines=["constant", "myopic"])
    cost = table.set_index("method")["mean_cost"]
    assert cost["sequential"] == pytest.approx(cost["constant"]) and cost["constant"] < cost["myopic"]


def test_a_stand_in_falls_back_on_its_forecast():
    trained = unify_cli.train(newsvendor_problem(trainers={"harmful": Harmful}), trainer="harmful")
    np.testing.assert_allclose(trained.decide(Instances({"x": [1.5, 2.5]}))["order"], [25, 35], atol=1)


def test_es_and_deciding_import_no_pytorch():
    program = (
        "import sys, helpers, unify_cli\n"
        "problem = helpers.store_problem(20)\n"
        "unify_cli.train(problem, trainer={'name': 'es', 'steps': 2000}).decide(problem.split.test)\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT / "tests", check=True)
