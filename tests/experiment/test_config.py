"""One config system: the files, the command line and Python all come to the same values."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from helpers import ROOT
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra

import unify_cli
from unify_cli import InputError
from unify_cli.commands.arguments import Arguments
from unify_cli.experiment.config import resolve
from unify_cli.experiment.experiment import prepare
from unify_cli.settings import Settings, read_conf

OWN = """
from helpers import store_problem
from unify_cli import Data, Trainer

class Weeks(Data):
    test_share: float = 0.5
    weeks: int = 20

class Idle(Trainer):
    name: str = "idle"
    patience: int = 3

    def train(self, training):
        training.reached(self.steps, training.new_network())

def build(data: Weeks, folder: str = "", rate: float = 1.0, label=None):
    return store_problem(data.weeks, trainers={"idle": Idle})
"""


def write(files):
    for name, text in files.items():
        Path("conf", name).parent.mkdir(parents=True, exist_ok=True)
        Path("conf", name).write_text(text)


def printed_config(unify, *keys):
    return yaml.safe_load(unify("train", *keys, "--cfg", "job"))


def test_cfg_job_prints_what_a_run_would_use_and_writes_nothing(unify):
    config = printed_config(unify, "mode=pure-rl", "preset=paper", "plant.power_kw=50", "trainer.checks=7")
    assert config["trainer"]["name"] == "a2c"  # chosen by preset=paper
    assert config["trainer"]["steps"] == 52 * 9600  # from the file with three conditions
    assert config["trainer"]["checks"] == 7
    assert config["plant"]["power_kw"] == 50 and config["plant"]["capacity_kwh"] == 1000
    assert config["reward"]["delayed"] is True
    assert not list(Path().iterdir())


def test_a_printed_config_is_an_experiment_file(unify):
    keys = ("use_case=wsmc", "preset=quick", "trainer=es", "data.products=7")
    write({"experiment/again.yaml": unify("train", *keys, "--cfg", "job")})
    assert printed_config(unify, "experiment=again", "--config-dir", "conf") == printed_config(unify, *keys)


@pytest.mark.parametrize("choice", ["experiment=mine", "+experiment=mine"])
def test_an_experiment_file_wins_over_defaults_and_loses_to_keys(unify, choice):
    mine = """# @package _global_
defaults:
  - override /trainer: ppo
  - override /plant: site
seed: 4
data:
  seed: ${seed}
trainer:
  envs: 12
  rollout: 24
"""
    write({"experiment/mine.yaml": mine})
    config = printed_config(unify, choice, "--config-dir", "conf", "trainer.rollout=48", "seed=5")
    assert (config["trainer"]["name"], config["plant"]["name"]) == ("ppo", "site")
    assert (config["trainer"]["envs"], config["trainer"]["rollout"], config["data"]["seed"]) == (12, 48, 5)
    assert (
        config["trainer"]["discount"] == read_conf("combination/ems/mode=sequential+trainer=ppo")["trainer"]["discount"]
    )


def test_own_group_files_win_over_shipped_combinations(unify):
    write(
        {
            "trainer/small.yaml": "defaults:\n  - es\npairs: 4\n",
            "plant/home.yaml": "name: site\ncapacity_kwh: 10\n",
            "solver/rough.yaml": "gap: 0.01\n",
            "place/north.yaml": "# @package _global_\nbudget: 3\n",
        }
    )
    keys = ("trainer=small", "plant=home", "solver=rough", "+place=north", "--config-dir", "conf")
    config = printed_config(unify, *keys)
    assert (config["trainer"]["name"], config["trainer"]["pairs"]) == ("es", 4)
    assert (config["plant"]["capacity_kwh"], config["solver"]["gap"], config["budget"]) == (10, 0.01, 3)
    assert "self-consumption" in config["baselines"]  # as for any plant named site


def test_python_and_the_command_read_a_use_case_alike(unify, monkeypatch):
    monkeypatch.setenv("PLACE", "/north")
    spec = """build: own.py:build
folder: ${oc.env:PLACE}/d
label: 1e-3
rules:
  - set: {trainer: idle, baselines: []}
  - when: {trainer: idle, data.seed: [1, 2]}
    set: {trainer.patience: 9, use_case: {rate: 2}}
"""
    write({"own.py": OWN, "use_case/own.yaml": spec})
    trained = unify_cli.train("own", config_dir="conf", data={"seed": 2}).config
    assert trained["use_case"] == {"name": "own", "folder": "/north/d", "rate": 2, "label": 0.001}
    assert trained["trainer"]["patience"] == 9
    assert trained["data"]["test_share"] == 0.5  # the class's own default, and not the shipped one
    printed = printed_config(unify, "use_case=own", "--config-dir=conf", "data.seed=2")
    assert trained == {key: printed[key] for key in trained}


def test_a_trainer_chosen_by_structure_gets_its_combination_files():
    write(
        {
            "own.py": "from helpers import store_problem\ndef build(): return store_problem(20)",
            "use_case/own.yaml": "build: own.py:build",
            "combination/own/trainer=es,ppo.yaml": "# @package _global_\ntrainer: {pairs: 3}\nmodel: {hidden: [5]}",
        }
    )
    experiment = prepare({"use_case": "own"}, [Path("conf").resolve()])
    assert (experiment.trainer.name, experiment.trainer.pairs, experiment.mode.layer_sizes[1:-1]) == ("es", 3, [5])


def test_threads_and_a_users_own_hydra_app_do_not_disturb_each_other():
    write({"app.yaml": "greeting: hello"})
    with initialize_config_dir(str(Path("conf").resolve()), version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        with ThreadPoolExecutor(4) as pool:
            names = ["es", "ppo", "sac", "a2c"] * 2
            configs = list(pool.map(lambda name: resolve({"trainer": name, "seed": "${data.seed}"}), names))
        assert [config.trainer["name"] for config in configs] == names
        assert GlobalHydra.instance().hydra is theirs and compose("app").greeting == "hello"


def test_folders_that_are_named_like_keys_are_no_groups(unify):
    write({"plots/style.yaml": "a: 1", "cache/old.npz": "", "data/site.csv": ""})
    config = printed_config(unify, "plots=false", "cache=false", "data=generated", "--config-dir", "conf")
    assert config["plots"] is False and config["cache"] is False


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("data.sets=a,b.csv", "a,b.csv"),
        ("output_dir=2024", "2024"),
        ("data.load.column=Zużycie [kW]", "Zużycie [kW]"),
        ("data.load.column=[L1 (kW),L2 (kW)]", ["L1 (kW)", "L2 (kW)"]),
        ("data.decimal=,", ","),
        ("plant.peak_tiers=[[2,83],[5,147]]", [[2, 83], [5, 147]]),
        ("data.load.where={Zähler Nr.:Bezug}", {"Zähler Nr.": "Bezug"}),
        ("trainer.learning_rate=1e-3", 0.001),
    ],
)
def test_a_value_needs_no_second_layer_of_quotes(word, value):
    assert list(Arguments("train", [word]).keys().values()) == [value]


def test_a_file_with_a_comma_in_its_name_is_one_value_in_a_sweep():
    Path("a,b.csv").touch()
    swept = Arguments("train", ["-m", "data.sets=a,b.csv", "data.path=c.csv,d.csv", "mode=glob(p*)"]).swept()
    assert swept == {"data.sets": ["a,b.csv"], "data.path": ["c.csv", "d.csv"], "mode": ["pto", "pure-rl"]}


def test_a_missing_config_dir_is_named():
    with pytest.raises(InputError, match="nowhere is not a folder"):
        unify_cli.train("own", config_dir="nowhere")


def built_in_settings():
    for path in (ROOT / "unify_cli").rglob("*.py"):
        if "Settings)" in path.read_text() or "defaults_file" in path.read_text():
            import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    kinds = [Settings]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return [kind for kind in dict.fromkeys(kinds) if kind.__module__.startswith("unify_cli")]


def test_each_default_stands_once():
    for kind in built_in_settings():
        if file := vars(kind).get("defaults_file"):
            own = {name for name in inspect.get_annotations(kind) if name in kind.model_fields}
            in_class = {name for name in own - {"name"} if not kind.model_fields[name].is_required()}
            assert not in_class & read_conf(file).keys(), kind
            assert read_conf(file).keys() <= kind.model_fields.keys(), kind


def test_an_experiment_file_can_hold_a_sweep(unify):
    grid = """# @package _global_
defaults:
  - override /mode: pto
  - override /hydra/launcher: basic
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.seed: 0,1
data: {days: 4}
baselines: []
output_dir: grid
"""
    write({"experiment/grid.yaml": grid})
    assert "2 of 2 jobs are finished" in unify("train", "experiment=grid", "--config-dir=conf", "plots=false")
    assert len(list(Path("grid").glob("ems-pto-*"))) == 2


def test_the_next_call_sees_an_edited_file():
    for weeks in (20, 24):
        write({"own.py": OWN, "use_case/own.yaml": f"build: own.py:build\nrules:\n  - set: {{data.weeks: {weeks}}}"})
        assert unify_cli.train("own", config_dir="conf", trainer="idle").config["data"]["weeks"] == weeks
