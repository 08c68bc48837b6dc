from pathlib import Path

import pandas as pd


def test_the_quick_preset_draws_everything_and_redrawing_trains_nothing(unify):
    unify("reproduce", "preset=quick", "output_dir=paper")
    wanted = {f"fig{n}.{kind}" for n in range(4, 12) for kind in ("png", "pdf", "csv")} | {
        f"table{n}.{kind}" for n in (8, 9) for kind in ("csv", "md", "tex")
    }
    assert wanted <= {path.name for path in Path("paper").iterdir()}
    assert set(pd.read_csv("paper/fig6.csv")["data"]) == {"generated days"}
    table = pd.read_csv("paper/table9.csv", index_col="Method")["Cost: our defaults"].str.split().str[0].astype(float)
    assert table["Floor"] <= table["UNIFY"] < table["PTO, K = 100"] < table["PTO, K = 10"] < table["SAA, K = 10"]
    assert (
        "30 epochs" in Path("paper/table9.md").read_text()
        and "another denominator" in Path("paper/table8.tex").read_text()
    )

    trained = {path: path.stat().st_mtime_ns for path in Path("paper").rglob("policy.npz")}
    Path("paper/fig9.png").unlink()
    unify("reproduce", "preset=quick", "only=[fig9]", "workers=1", "output_dir=paper")
    assert Path("paper/fig9.png").exists() and trained == {
        path: path.stat().st_mtime_ns for path in Path("paper").rglob("policy.npz")
    }
    assert "fig3 is not known" in unify("reproduce", "only=[fig3]", code=2)
