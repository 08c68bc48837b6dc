"""`unify decide`"""

import json
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from unify_cli import storage
from unify_cli.commands.arguments import Arguments, take_path
from unify_cli.errors import InputError
from unify_cli.experiment.deciding import Decisions, decide_file
from unify_cli.policies.saved import Saved
from unify_cli.results import tables

MARK = {"written_by": "unify decide"}  # in a JSON file, so that it is known as one that may be replaced
EXPIRY = "valid_until"  # a use case gives decisions this field if they hold only for a time
TIMED_COLUMNS = ("timestamp", "action", EXPIRY)  # by which a CSV file of such decisions is known
SHARED_COLUMNS = 5  # a setting may add a column to the decisions, but other tables do not share so many with them


def run(arguments: Arguments) -> int:
    """Decide for the observations in a file, and write the decisions as CSV or JSON."""
    keys = arguments.keys()
    folder = take_path(keys, "run", "DIR")
    source = take_path(keys, "input", "FILE") if "input" in keys else None
    target = take_path(keys, "output", "FILE")
    try:
        with threadpool_limits(1):
            decisions = decide_file(Saved.read(folder), source, keys, arguments.config_dirs)
    except BaseException as error:
        if target != source:
            _withdraw(target, error)
        raise

    is_json = target.suffix.lower() == ".json"
    text = _as_json(decisions) if is_json else tables.to_csv(decisions.table)
    # A controller writes the same file at every step, so earlier decisions may be replaced, but nothing else.
    if target.exists() and target.stat().st_size and (target == source or not _holds_decisions(target, text)):
        raise InputError(f"{target} exists and holds something other than decisions. Choose another output.")
    storage.write(target, text)
    print("\n".join([*decisions.notes, f"Decisions are in {target}"]))
    return 0


def _withdraw(target: Path, error: BaseException) -> None:
    """Empty an earlier output whose decisions expire, so that it cannot pass for the answer that was not given."""
    if not target.is_file():
        return
    with target.open("rb") as file:
        beginning = file.read(4096).decode(errors="replace")
    if _holds_decisions(target, json.dumps(MARK | {EXPIRY: None}, indent=2)) and f'"{EXPIRY}"' in beginning:
        content = {"status": "failed", EXPIRY: None, "error": str(error) or type(error).__name__}
        storage.write(target, _as_json(Decisions(pd.DataFrame(), summary=content)))
        return
    header = beginning.partition("\n")[0]
    if set(TIMED_COLUMNS) <= set(header.split(",")):
        storage.write(target, header + "\n")


def _as_json(decisions: Decisions) -> str:
    rows = json.loads(decisions.table.to_json(orient="records"))
    content = {"decisions": rows} if decisions.summary is None else decisions.summary
    return json.dumps(MARK | content, indent=2, ensure_ascii=False) + "\n"


def _holds_decisions(path: Path, text: str) -> bool:
    """Whether the file begins as the new text does: with the mark, or with much the same columns."""
    with path.open("rb") as file:
        beginning = file.read(4096).decode(errors="replace")
    if text.startswith("{"):
        return beginning.splitlines()[:2] == text.splitlines()[:2]
    old, new = (content.splitlines()[0].split(",") for content in (beginning, text))
    return old == new or (old[0] == new[0] and len(set(old) & set(new)) >= SHARED_COLUMNS)
