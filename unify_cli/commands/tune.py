"""`unify tune`: search settings on validation data, and run the winner."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import pandas as pd
from joblib import Parallel, delayed
from pydantic import Field
from threadpoolctl import threadpool_limits

from unify_cli import storage
from unify_cli.arrays import digest
from unify_cli.commands.arguments import MOST_JOBS, Arguments, values_of
from unify_cli.commands.printing import print_run
from unify_cli.errors import InputError
from unify_cli.experiment.config import INCIDENTAL
from unify_cli.experiment.experiment import Experiment, prepare
from unify_cli.experiment.fitting import fit
from unify_cli.experiment.identity import Identity
from unify_cli.experiment.keys import Keys, flatten, group_of
from unify_cli.experiment.runs import run_into
from unify_cli.experiment.scoring import validation_figures
from unify_cli.experiment.search import JOURNAL, OtherTask, Search, describe
from unify_cli.experiment.space import Space, choice, ends, keys_of, numeric, point_in
from unify_cli.results import plots, tables
from unify_cli.results.folder import RunFolder, make_folder, new_folder, write_derived
from unify_cli.results.search_plot import draw_search, importance_of
from unify_cli.settings import Settings, parse
from unify_cli.simulation import cores

SHOWN_TRIALS = 5
NOT_SEARCHED = ("seed", "risk", "baselines", *INCIDENTAL)  # they are luck, the measure itself, or no part of training


class Tune(Settings):
    """The keys that only this command has."""

    defaults_file = "tune"

    trials: Annotated[int, Field(ge=1, le=MOST_JOBS)]
    prune: bool
    final_seeds: Annotated[int, Field(ge=1, le=100)]


def run(arguments: Arguments) -> int:
    """Run the trials that are still missing, write what they found, and train the winner again."""
    keys, space = _keys_and_space(arguments.pairs, arguments)
    tune = parse(Tune, {name: keys.pop(name) for name in Tune.model_fields if name in keys})
    base = prepare(keys, arguments.config_dirs).check()
    if base.per_instance:
        raise InputError("data.split=per-instance validates on the test instances, so it cannot be tuned.")
    space = space or _trainers_space(base, arguments)
    identity = Identity.of(base)
    search = Search(keys, space, Path(), identity.task, base.run.seed, tune.prune, arguments.config_dirs)
    _refuse_what_cannot_be_searched(search)

    folder = base.run.output_dir or new_folder("tune")
    search = replace(search, folder=folder)
    make_folder(folder)
    with storage.locked(folder / ".lock"):
        _claim(search, digest(identity.without("baselines"), identity.policy, space), base)
        try:
            _run_trials(search, tune.trials, base.run.workers or cores())
            winner = _write_findings(search, base.run.plots)
            _run_winner(search, winner, tune.final_seeds, arguments.line)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"To go on, repeat the command with output_dir={folder}.") from None
    print_run(folder / "best")
    return 0


def _keys_and_space(pairs: dict[str, str], arguments: Arguments) -> tuple[Keys, Space]:
    """The keys that have one value, and those that have several."""
    keys, space = {}, {}
    for key, text in pairs.items():
        if distribution := numeric(key, text):
            space[key] = distribution
            continue
        values = values_of(key, text, arguments.config_dirs)
        if len(values) == 1:
            keys[key] = values[0]
        else:
            space[key] = choice(values)
    return flatten(keys), space


def _trainers_space(base: Experiment, arguments: Arguments) -> Space:
    """The trainer's own space, without the keys that were given a value."""
    own = getattr(base.trainer, "search_space", {})
    pairs = {f"trainer.{name}": text for name, text in own.items() if f"trainer.{name}" not in base.config.given}
    if not pairs:
        example = "trainer.learning_rate='tag(log,interval(1e-4,1e-1))'" if base.trainer else "scenarios=10,30,100"
        raise InputError(f"There is nothing to search. Give a key several values, such as {example}.")
    return _keys_and_space(pairs, arguments)[1]


def _refuse_what_cannot_be_searched(search: Search) -> None:
    """Try both ends of each key. One that fails may be a bad setting; if both do, the key is a mistake."""
    for key, distribution in search.space.items():
        if group_of(key) in (*NOT_SEARCHED, *Tune.model_fields):
            raise InputError(f"{key} cannot be searched: give it one value, or use `unify train -m`.")
        errors = []
        for value in ends(distribution):
            try:
                search.experiment({key: value}).check()
            except OtherTask:
                raise
            except InputError as error:
                errors.append(error)
        if len(errors) == 2:
            raise errors[0]


def _claim(search: Search, identity: str, base: Experiment) -> None:
    """Refuse a folder that holds something else. A new search begins with the settings that `train` would use."""
    folder = search.folder
    if not (folder / JOURNAL).exists():
        for name in ("run.json", "best", "trials.csv", ".sweep"):
            if (folder / name).exists():
                raise InputError(f"{folder} holds {name}, which is not from this search. Choose another output_dir.")
    study = search.study()
    if not study.trials:
        study.set_user_attr("identity", identity)
        if usual := point_in(flatten(base.settings()), search.space):
            study.enqueue_trial(usual)
    if study.user_attrs.get("identity") != identity:
        raise InputError(f"{folder} holds a search with another space, config or problem. Choose another output_dir.")
    search.requeue_interrupted()


def _run_trials(search: Search, trials: int, workers: int) -> None:
    missing = trials - len(search.table())
    if missing <= 0:
        return
    first = len(search.study().trials)
    tasks = (delayed(search.run_trial)(first + index) for index in range(missing))
    pool = Parallel(min(workers, missing), batch_size=1, pre_dispatch="n_jobs", return_as="generator_unordered")
    for trial in pool(tasks):
        row = search.row(trial)
        outcome = row["error"] or f"validation cost {row['validation_cost']:.6g}"
        settings = describe(keys_of(trial.params, search.space))
        print(f"trial {trial.number} {row['status']}: {settings}: {outcome}", file=sys.stderr, flush=True)
        write_derived(search.folder, {"trials.csv": tables.to_csv(search.table())})


def _write_findings(search: Search, with_plots: bool) -> Keys:
    """Write the table and the plot, print the best trials, and return the winner's keys."""
    table = search.table()
    write_derived(search.folder, {"trials.csv": tables.to_csv(table)})
    finished = table[table["status"] == "finished"].sort_values("validation_cost", kind="stable")
    if finished.empty:
        raise InputError(f"No trial finished. {table['error'].max()}")
    importance = importance_of(table, list(search.space))
    if with_plots:
        logarithmic = [key for key, distribution in search.space.items() if getattr(distribution, "log", False)]
        try:
            image = plots.render(partial(draw_search, table, list(search.space), importance, logarithmic))["png"]
        except Exception as error:  # whatever stops a drawing, the search stands
            print(f"importance.png could not be drawn: {type(error).__name__}: {error}")
        else:
            write_derived(search.folder, {"importance.png": image})

    counts = ", ".join(f"{count} {status}" for status, count in table["status"].value_counts().items())
    print(f"\n{len(table)} trials: {counts}. The best are:\n")
    print(tables.to_text(finished[["trial", "validation_cost", *search.space]][:SHOWN_TRIALS]))
    if importance:
        print("\nWhat mattered: " + ", ".join(f"{key} {share:.0%}" for key, share in importance.items()) + ".")
    return keys_of(search.study().trials[finished["trial"].iloc[0]].params, search.space)


def _run_winner(search: Search, winner: Keys, count: int, command: str) -> None:
    """Train the winner on fresh seeds, as its own seed was part of its luck. The best on validation is scored."""
    best = search.folder / "best"
    print(f"\nThe winner is {describe(winner)}")
    seeds = [(search.seed + 1 + index) % 2**32 for index in range(count)]
    wanted = json.dumps([winner, seeds])
    study = search.study()
    if study.user_attrs.get("best") == wanted and (RunFolder(best).record() or {}).get("status") == "finished":
        return
    _move_aside(best)
    study.set_user_attr("best", wanted)

    rows, trained = [], []
    for seed in seeds:
        experiment = search.experiment(winner | {"seed": seed}).check()
        with threadpool_limits(1):
            saved, history = fit(experiment, show=True)
            figures = validation_figures(experiment, saved, history)
        trained.append((experiment, (saved, history)))
        rows.append({"seed": seed, "validation_cost": figures["cost"], "failure_rate": figures["failure_rate"]})
    table = pd.DataFrame(rows)
    place = table.sort_values(["failure_rate", "validation_cost"], kind="stable").index[0]
    write_derived(search.folder, {"seeds.csv": tables.to_csv(table.assign(best=table.index == place))})
    experiment, policy = trained[place]
    run_into(best, experiment, command, show=True, trained=policy)


def _move_aside(best: Path) -> None:
    """Keep an earlier winner's run."""
    number = 1
    while best.with_name(f"earlier-best-{number}").exists():
        number += 1
    if best.exists():
        best.rename(best.with_name(f"earlier-best-{number}"))
