"""The delivery example beside PyEPO's SPO+ on the same data, on one core. Needs the `benchmark` extra.

SPO+ gets the same linear model and validation rows. Its learning rate and its epoch are chosen on those
rows, and only the chosen rate's run is timed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parent.parent / "docs" / "examples"
EPOCHS, RATES = 30, (0.01, 0.03)


def spo_plus(path: str) -> None:
    import pyepo
    import torch
    from pyepo.model.ort import shortestPathModel

    torch.set_num_threads(1)
    data, solver = np.load(path), shortestPathModel((5, 5))
    arcs = [tuple(arc) for arc in data["arcs"].tolist()]
    order = [arcs.index(arc) for arc in solver.arcs]

    def mean_cost(model: torch.nn.Module, part: str) -> float:
        total = 0.0
        predicted = model(torch.tensor(data[f"{part}_x"], dtype=torch.float32)).detach().numpy()
        for guess, times in zip(predicted, data[f"{part}_times"][:, order], strict=True):
            solver.setObj(guess)
            total += np.dot(solver.solve()[0], times)
        return float(total / len(predicted))

    runs = []
    for rate in RATES:
        torch.manual_seed(0)
        model, loss = torch.nn.Linear(5, 40), pyepo.func.SPOPlus(solver, processes=1)
        optimiser, best = torch.optim.Adam(model.parameters(), rate), (np.inf, {})
        started = time.perf_counter()
        rows = pyepo.data.dataset.optDataset(solver, data["train_x"], data["train_times"][:, order])
        for epoch in range(1, EPOCHS + 1):
            for x, *truth in torch.utils.data.DataLoader(rows, batch_size=32, shuffle=True):
                optimiser.zero_grad()
                loss(model(x), *truth).backward()
                optimiser.step()
            if epoch % 6 == 0 and (cost := mean_cost(model, "validation")) < best[0]:
                best = cost, {name: weights.clone() for name, weights in model.state_dict().items()}
        seconds = time.perf_counter() - started
        model.load_state_dict(best[1])
        runs.append((best[0], mean_cost(model, "test"), seconds))
    print(json.dumps(min(runs)[1:]))


def compare(seed: int) -> list[float]:
    import unify_cli

    sys.path.append(str(EXAMPLES))
    from delivery import ARCS, SIDE

    trained = unify_cli.train("delivery", config_dir=EXAMPLES, seed=seed, data={"seed": seed})
    table = trained.evaluate().set_index("method")
    arrays = {"arcs": [[row * SIDE + column for row, column in arc] for arc in ARCS]}
    for name, part in vars(trained.problem.split).items():
        arrays |= {f"{name}_x": part.known["x"][:, 0], f"{name}_times": part.outcome["times"][:, 0]}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/data.npz", **arrays)
        # OR-Tools and highspy each bring their own HiGHS, and cannot share a process.
        done = subprocess.run(
            [sys.executable, __file__, f"{folder}/data.npz"], check=True, capture_output=True, text=True
        )
    cost, seconds = json.loads(done.stdout.splitlines()[-1])
    regret = table["ratio"] - 1
    return [
        regret["pto"],
        regret["sequential"],
        cost / table["mean_cost"]["oracle"] - 1,
        table["train_seconds"]["sequential"],
        seconds,
    ]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        spo_plus(sys.argv[1])
    else:
        print("regret of least squares, UNIFY and SPO+; training seconds of UNIFY and SPO+")
        for seeds in (range(3), range(30, 40)):  # the settings were chosen on seeds 10 to 21
            rows = [compare(seed) for seed in seeds]
            print(f"mean of seeds {seeds[0]} to {seeds[-1]}", np.mean(rows, axis=0).round(4), flush=True)
