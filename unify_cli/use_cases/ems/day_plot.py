"""One test day's prices, value of stored energy, flows and level, beside the oracle's."""

from typing import Any

import numpy as np

from unify_cli import Array, Results, colour, new_figure
from unify_cli.use_cases.ems.plant import Site


def draw_day(results: Results, plant: Site, step_minutes: int) -> Any:
    """The test day in the middle."""
    instances, method = results.instances, results.method
    row = len(instances) // 2
    length, known, own = instances.lengths[row], instances.known, results.rollouts[method].steps
    edges = np.arange(length + 1) * step_minutes / 60
    figure, (prices, battery, others, level) = new_figure(4, 7.5, 7.4, sharex=True)

    def stairs(axes: Any, values: Array, label: str, **style: Any) -> None:
        axes.stairs(values[:length], edges, baseline=None, label=label, **{"linewidth": 1.3} | style)

    stairs(prices, known["buy"][row], "import price" if "sell" in known else "price", color="#444444")
    if "sell" in known:
        stairs(prices, known["sell"][row], "export price", color="#999999")
    if "virtual:value" in own or "virtual:values" in own:
        # The tranche that the level is in sets the value of the next kWh.
        values = own["virtual:value"][row] if "virtual:value" in own else own["virtual:values"][row, :, 0]
        tranche = plant.edges()[1:-1].searchsorted(own["next:level"][row])
        stairs(prices, values[np.arange(len(values)), tranche], "value of a stored kWh", color=colour(method))
    stairs(others, (instances.outcome["load"] - instances.outcome["pv"])[row], "load less PV", color="#bbbbbb")
    for name in dict.fromkeys([method, "oracle"] if "oracle" in results.rollouts else [method]):
        steps = results.rollouts[name].steps
        style = {"color": colour(name)} | (
            {"linestyle": "--", "linewidth": 0.7, "alpha": 0.5} if name == "oracle" else {}
        )
        stairs(battery, steps["battery_kw"][row], name, **style)
        stairs(others, steps["grid_kw"][row], f"grid, {name}", **style)
        level.plot(edges[1:], steps["next:level"][row, :length], label=name, **style)
    if plant.has_peak_charge and "import_cap_kw" in own:
        cap = own["import_cap_kw"][row]
        stairs(others, np.where(np.isfinite(cap), cap, np.nan), "import cap", color="#444444", linestyle=":")
    if "generator_kw" in own:
        stairs(others, own["generator_kw"][row], f"generator, {method}", color="#E69F00")
    labels = ("Price (per kWh)", "Battery (kW,\ndischarge positive)", "Flows (kW,\nimport positive)", "Level (kWh)")
    for axes, label in zip((prices, battery, others, level), labels, strict=True):
        axes.set(ylabel=label)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    prices.set(title=f"Test day {instances.names[row]}")
    level.set(xlabel="Hours since midnight", xlim=(0, edges[-1]), xticks=range(0, 25, 3))
    return figure
