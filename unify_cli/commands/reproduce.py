"""`unify reproduce`"""

import itertools
from typing import Annotated, Any

import pandas as pd
from joblib import Parallel, delayed
from omegaconf import OmegaConf
from pydantic import Field

from unify_cli.commands.arguments import Arguments
from unify_cli.errors import InputError
from unify_cli.experiment.composition import hydra_errors, options
from unify_cli.experiment.jobs import run_job
from unify_cli.experiment.keys import flatten, nest
from unify_cli.results import tables
from unify_cli.results.folder import RunFolder, make_folder, new_folder, write_derived
from unify_cli.results.paper.items import ITEMS
from unify_cli.results.paper.sources import Sources
from unify_cli.settings import Count, Location, Positive, Seed, Settings, choose, parse, read_conf

Seeds = Annotated[list[Seed], Field(min_length=1)]


class Ems(Settings):
    """The budgets of the EMS runs."""

    seeds: Seeds
    days: Count
    tuning_days: Count
    budget: Positive
    paper_days: Count
    paper_budget: Positive


class Wsmc(Settings):
    """The budgets of the WSMC runs."""

    problems: Seeds
    instances: Count
    budget: Positive
    paper_budget: Positive
    baselines: list[str]


class PaperFolder(Settings):
    """Where the authors' days are, if they are used."""

    dir: Location | None = None


class Runs(Settings):
    """A group of runs: one for each combination in `sweep`, all with `keys`."""

    sweep: dict[str, list[Any]]
    keys: dict[str, Any]


class Keys(Settings):
    """The keys of the command."""

    only: list[str] | str = Field(default=list(ITEMS))
    output_dir: Location | None = None
    cache_dir: Location | None = None
    workers: Count | None = None
    data: PaperFolder = Field(default_factory=PaperFolder)
    ems: Ems
    wsmc: Wsmc
    runs: dict[str, Runs]


def run(arguments: Arguments) -> int:
    """Make the runs that the chosen figures and tables need, and draw those."""
    given = arguments.keys()
    preset = given.pop("preset", "default")
    choose("preset", preset, dict.fromkeys(options("reproduce")))
    if given.get("data") == "paper":
        del given["data"]  # data.dir says as much
    with hydra_errors():
        config = OmegaConf.merge(read_conf(f"reproduce/{preset}"), read_conf("reproduce"), nest(given))
        keys = parse(Keys, OmegaConf.to_container(config, resolve=True))
    items = {name: choose("only", name, ITEMS) for name in ([keys.only] if isinstance(keys.only, str) else keys.only)}
    if keys.data.dir is not None and not keys.data.dir.is_dir():
        raise InputError(f"data.dir={keys.data.dir} is not a folder. Point it at data/ems in the authors' repository.")
    folder = keys.output_dir or new_folder("reproduce")
    make_folder(folder)

    needed = [name for name in keys.runs if any(name in item.needs for item in items.values())]
    planned = _in_turns([[(group, *job) for job in _jobs(keys, group)] for group in needed])
    tasks = [
        delayed(run_job)(f"{group} {label}", own, folder / "runs", arguments.line) for group, label, own in planned
    ]
    try:
        jobs = Parallel(keys.workers or -1, batch_size=1)(tasks)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"To go on, repeat the command with output_dir={folder}.") from None
    failed = [job for job in jobs if not job.done]
    if failed and all(job.status == "refused" for job in failed):
        raise InputError(failed[0].error)
    if failed:
        print(tables.to_text(pd.DataFrame([vars(job) for job in failed])))
        return 1

    runs: dict[str, list[RunFolder]] = {group: [] for group in needed}
    for (group, _, _), job in zip(planned, jobs, strict=True):
        runs[group].append(RunFolder(folder / "runs" / job.folder))
    sources = Sources(runs, keys.data.dir is None, keys.ems.model_dump(), keys.wsmc.model_dump())
    for name, item in items.items():
        files = item.files(name, sources)
        write_derived(folder, files)
        if f"{name}.md" in files:
            print(f"\n{name}\n{files[f'{name}.md']!s}")
    print(f"{', '.join(items)} are in {folder}")
    return 0


def _in_turns(groups: list[list[Any]]) -> list[Any]:
    """The first job of each group, then the second, and so on.

    The jobs of one group share their baselines, so side by side they would wait for the one that computes them.
    """
    return [job for turn in itertools.zip_longest(*groups) for job in turn if job is not None]


def _jobs(keys: Keys, group: str) -> list[tuple[str, dict[str, Any]]]:
    """The label and the keys of each run of a group."""
    runs = keys.runs[group]
    shared = flatten(runs.keys) | {"cache_dir": keys.cache_dir, "plots": False}
    if keys.data.dir is not None and shared["use_case"] == "ems":
        shared |= {"data": "paper", "data.dir": keys.data.dir}
    jobs = []
    for values in itertools.product(*runs.sweep.values()):
        varied = dict(zip(runs.sweep, values, strict=True))
        label = " ".join(f"{key}={value}" for key, value in varied.items())
        jobs.append((label, shared | varied))
    return jobs
