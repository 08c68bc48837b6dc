"""Runs the manual's `sh` commands and Python blocks, with small budgets."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUNNABLE = [page for page in PAGES if "```sh" in page.read_text() or page.stem == "python"]
SMALL = {
    "train": ["budget=0.01", "data.test_instances=2", "tuning.instances=1", "tuning.gap=0.01", "sddp.iterations=5"],
    "size": ["budget=0.01", "plant.capacity_kwh=40", "workers=1"],
    "tune": ["budget=0.01", "trials=2", "final_seeds=1", "workers=1", "baselines=[]", "plots=false"],
    "reproduce": ["preset=quick", "only=[fig5]", "wsmc.problems=[0]", "wsmc.instances=2"],
}


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.stem)
def test_the_commands_of_a_page_run(unify, page):
    for folder in ("data", "docs"):
        shutil.copytree(ROOT / folder, folder)
    ran = 0
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if named := re.match(r"# (\S+/\S+)\n", block):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(block)
        elif language == "python":
            Path("block.py").write_text(block)
            runpy.run_path("block.py")
            ran += 1
        elif language == "sh":
            for command in re.findall(r"(?:^|/)unify (.*)", block, re.MULTILINE):
                words = shlex.split(command, comments=True)
                assert unify(*words, *SMALL.get(words[0], []))
                ran += 1
    assert ran


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
