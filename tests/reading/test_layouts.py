"""The same generated days, laid out as portals and loggers do. Each is read by following the reader's own message."""

import datetime
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from unify_cli import InputError
from unify_cli.settings import parse
from unify_cli.use_cases.ems.columns import CsvData
from unify_cli.use_cases.ems.csv_data import read_site

STEP = pd.Timedelta("15min")
BLANKS = {"AREA/CITY": "Europe/Berlin", "UNIT": "W", "ENCODING": "cp1252"}


class Site:
    """Days of quarter hours in Berlin."""

    def __init__(self, first, days=4):
        begin = pd.Timestamp(first, tz="Europe/Berlin")
        self.start = pd.date_range(begin, begin + pd.DateOffset(days=days), freq=STEP, inclusive="left")
        self.end = self.start + STEP
        rng, hour = np.random.default_rng(0), self.start.hour + self.start.minute / 60
        self.load = rng.integers(5, 60, len(hour)) * 0.04
        self.pv = (
            np.round(np.maximum(np.sin((hour.to_numpy() - 7) / 11 * np.pi), 0) * rng.uniform(20, 90, len(hour))) * 0.04
        )
        self.pv[(hour < 7) | (hour > 18)] = 0
        self.pv[self.pv == self.load] += 0.04  # so that the grid always has a flow
        self.price = np.repeat(rng.uniform(-20, 200, len(hour) // 4).round(2), 4)
        self.imported, self.exported = np.maximum(self.load - self.pv, 0) / 4, np.maximum(self.pv - self.load, 0) / 4
        self.is_day = np.asarray((hour >= 6) & (hour < 22))

    def flows(self, **times):
        return pd.DataFrame(times | {"load_kw": self.load, "pv_kw": self.pv})


def csv(frame, **options):
    return frame.to_csv(index=False, float_format="%.6g", **options)


def count(amounts, first):
    return (first + np.concatenate([[0], np.cumsum(amounts)])).round(2).astype(str)


def instants(site):
    return site.start.append(site.end[-1:])


def ranges_of_clocks(site):
    clocks = site.start.strftime("%H:%M-") + site.end.strftime("%H:%M")
    return csv(site.flows(Datum=site.start.strftime("%d.%m.%Y"), Zeitraum=clocks), sep=";", decimal=",")


def ranges_with_zones(site):
    stamps = [times.strftime("%d/%m/%Y %H:%M:%S (%Z)") for times in (site.start, site.end)]
    return csv(site.flows(MTU=stamps[0] + " - " + stamps[1]))


def iso_intervals(site):
    return csv(site.flows(interval=[f"{start.isoformat()}/{(start + STEP).isoformat()}" for start in site.start]))


def both_ends_in_four_columns(site):
    times = {
        f"{side} ({part})": stamps.strftime(pattern)
        for side, stamps in (("From", site.start), ("To", site.end))
        for part, pattern in (("date", "%d-%m-%Y"), ("time", "%H:%M:%S"))
    }
    return csv(site.flows(**times))


def midnight_under_the_old_date(site, midnight="00:00"):
    clocks = site.end.strftime("%H:%M").str.replace("00:00", midnight)
    return csv(site.flows(Date=site.start.strftime("%Y-%m-%d"), Time=clocks))


def numbered_periods(site):
    dates = site.start.strftime("%Y-%m-%d")
    return csv(
        site.flows(
            **{"Settlement date": dates, "Period": pd.Series(0, range(len(dates))).groupby(dates).cumcount() + 1}
        )
    )


def a_row_per_day(site):
    utc = site.start.tz_convert("UTC")
    rows = pd.concat(
        pd.DataFrame(
            {"Date (UTC)": utc.date, "Channel": name, "Unit": "kWh", "at": (utc + STEP).strftime("%H:%M"), "x": x / 4}
        )
        for name, x in (("Consumption", site.load), ("Generation", site.pv))
    )
    wide = rows.pivot(index=["Date (UTC)", "Channel", "Unit"], columns="at", values="x")
    return csv(wide[[*wide.columns[1:], "00:00"]].reset_index())


def details_as_a_table_of_their_own(site):
    details = "Meter;Kind of data;Start date;End date;Quantity;Unit\n123;Load curve;01/01/2024;31/12/2024;Active;kW\n"
    return (
        details
        + csv(site.flows(Horodate=site.start.map(pd.Timestamp.isoformat)), sep=";")
        + "Made by the portal today\n"
    )


def zone_in_the_details(site):
    stamps = site.start.tz_convert("America/New_York").strftime("%m/%d/%Y %I:%M %p")
    return "Name,A. Example\nTime zone,America/New_York\n\n" + csv(site.flows(Start=stamps))


def winter_time_all_year(site):
    return csv(site.flows(**{"Time (CET)": site.start.tz_convert("Etc/GMT-1").strftime("%Y-%m-%d %H:%M")}))


def summer_time_called_cet(site):
    return csv(site.flows(**{"Time (CET)": site.start.strftime("%Y-%m-%d %H:%M")}))


def an_offset_in_the_header(site):
    stamps = site.end.tz_convert("Etc/GMT-10").strftime("%Y%m%d%H%M")
    return csv(site.flows(**{"IntervalEnd [UTC+10]": stamps}))


def a_row_of_units(site):
    frame = pd.DataFrame({"Datum und Uhrzeit": site.start.strftime("%d.%m.%Y %H.%M"), "Verbrauch": site.load * 250})
    frame = frame.assign(**{"Direkt verbraucht": 1, "PV Produktion": site.pv * 250})
    return csv(frame).replace("\n", "\n[dd.MM.yyyy HH:mm],[Wh],[Wh],[Wh]\n", 1)


def units_in_the_cells(site):
    def spelt(kw):
        return [f"{each:.2f} kW" if each >= 1 else f"{each * 1000:.0f} W" for each in kw]

    return csv(
        pd.DataFrame({"Time": site.start.as_unit("ms").asi8, "House": spelt(site.load), "Solar": spelt(site.pv)})
    )


def one_signed_column(site):
    return csv(pd.DataFrame({"time": site.start, "Grid power (W)": (site.load - site.pv) * 1000}))


def grid_and_pv(site):
    flows = {"From grid (kWh)": site.imported, "To grid (kWh)": -site.exported, "Solar (kW)": site.pv}
    return csv(pd.DataFrame({"time": site.start} | flows))


def pv_asleep_at_night(site):
    return csv(site.flows(time=site.start).assign(pv_kw=np.where(site.pv > 0, site.pv, np.nan)))


def registers_that_take_turns(site):
    day, night = (np.where(when, site.imported, np.nan) for when in (site.is_day, ~site.is_day))
    return csv(
        pd.DataFrame({"time": site.start, "Import T1 kWh": day, "Import T2 kWh": night, "Export kWh": site.exported})
    )


def registers_without_their_zeros(site):
    stamps = {"Date": site.start.strftime("%d/%m/%Y"), "Time": site.start.strftime("%H:%M")}
    imports = pd.DataFrame(
        stamps | {"Register": np.where(site.is_day, "Afname Dag", "Afname Nacht"), "Volume": site.imported}
    )
    exports = pd.DataFrame(stamps | {"Register": "Injectie", "Volume": site.exported})[site.exported > 0]
    return csv(
        pd.concat([imports, exports]).sort_index(kind="stable").assign(Eenheid="kWh", Status="Read"),
        sep=";",
        decimal=",",
    )


def daily_counts(site):
    dates = site.start.date
    counts = {
        name: pd.Series(kw / 4).groupby(dates).cumsum() for name, kw in (("Usage", site.load), ("Yield", site.pv))
    }
    frame = pd.DataFrame({"time": site.end} | {f"{name} today (kWh)": each for name, each in counts.items()})
    return csv(frame).replace("\n", f"\n{site.start[0]},0,0\n", 1)


def counts_with_faults_newest_first(site):
    imports, exports = count(site.imported, 41000), count(site.exported, 700)
    imports[100] = "0"  # while the logger reconnected
    imports[200:] = count(site.imported[199:], 0)[1:]  # a new meter
    return csv(pd.DataFrame({"time": instants(site), "Import (kWh)": imports, "Export (kWh)": exports})[::-1])


def counts_per_sensor(site):
    rows = []
    for name, amounts in (("sensor.grid_import", site.imported), ("sensor.grid_export", site.exported)):
        counts = pd.Series(count(amounts, 5000))
        frame = pd.DataFrame({"entity_id": name, "kWh": counts, "last_changed": instants(site).tz_convert("UTC")})
        rows.append(frame[(counts != counts.shift()) | (counts != counts.shift(-1))])
    return csv(pd.concat(rows))


def samples_at_uneven_times(site):
    rng = np.random.default_rng(1)
    step = np.repeat(np.arange(len(site.start)), 3)
    seconds = np.column_stack([np.zeros(len(site.start)), rng.integers(5, 400, (len(site.start), 2)).cumsum(axis=1)])
    times = site.start[step] + pd.to_timedelta(seconds.ravel(), "s")
    frame = site.flows().iloc[[*step, -1]]
    return csv(frame.assign(time=times.append(site.end[-1:]).strftime("%Y-%m-%d %H:%M:%S")))


def a_column_per_time(site):
    flows = pd.DataFrame(
        [site.imported, site.exported], columns=site.start.tz_convert("UTC").map(pd.Timestamp.isoformat)
    )
    return csv(pd.DataFrame({"entity_id": ["sensor.import", "sensor.export"], "unit": "kWh"}).join(flows))


def units_in_the_registers_names(site):
    rows = [
        pd.DataFrame({"Meter": 1001, "Read Value": 4 * kwh, "Read Type": f"Active {name} Interval (kW)"})
        for name, kwh in (("Import", site.imported), ("Export", site.exported))
    ]
    ends = {"Read Date and End Time": site.end.strftime("%d-%m-%Y %H:%M")}
    return csv(pd.concat([each.assign(**ends) for each in rows]).sort_index(ascending=False, kind="stable"))


def no_header(site):
    return csv(site.flows(time=site.start), header=False)


def a_workbook_of_dates_and_times(site):
    frame = site.flows(Date=site.start.tz_localize(None).normalize(), Time=site.start.time)
    frame["load_kw"] += 0.001  # as text, 1.234 could be a thousand and more
    frame["pv_kw"] += 0.001
    with pd.ExcelWriter("site.xlsx") as book:
        pd.DataFrame({"Made": [datetime.date(2024, 1, 1)]}).to_excel(book, sheet_name="About", index=False)
        frame.to_excel(book, sheet_name="Readings", index=False, startrow=2, startcol=1)


LAYOUTS = [
    ranges_of_clocks, ranges_with_zones, iso_intervals, both_ends_in_four_columns, midnight_under_the_old_date,
    lambda site: midnight_under_the_old_date(site, "24:00"), numbered_periods, a_row_per_day,
    details_as_a_table_of_their_own, zone_in_the_details, winter_time_all_year, summer_time_called_cet,
    an_offset_in_the_header, a_row_of_units, units_in_the_cells, one_signed_column, grid_and_pv, pv_asleep_at_night,
    registers_that_take_turns, registers_without_their_zeros, daily_counts, counts_with_faults_newest_first,
    counts_per_sensor, samples_at_uneven_times, a_workbook_of_dates_and_times, a_column_per_time,
    units_in_the_registers_names,
]  # fmt: skip


def read(*words, needs_price=False):
    keys = {}
    for override in OverridesParser.create().parse_overrides(list(words)):
        *groups, name = override.key_or_group.split(".")[1:]
        (keys.setdefault(groups[0], {}) if groups else keys)[name] = override.value()
    return read_site(parse(CsvData, keys, "data"), needs_price)


def read_at_the_second_try(*words, **options):
    try:
        return read(*words, **options)
    except InputError as error:
        offered = str(error).splitlines()[-1]
        assert offered.startswith("  "), error
        for blank, value in BLANKS.items():
            offered = offered.replace(blank, value)
        return read(*words, *shlex.split(offered), **options)


def net_load(days):
    return (days.instances.outcome["load"] - days.instances.outcome["pv"])[days.instances.every_step()]


@pytest.mark.parametrize("first", ["2024-03-29", "2024-10-25"], ids=["spring", "autumn"])
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.__name__)
def test_a_layout_gives_the_sites_own_flows(layout, first):
    site = Site(first)
    text = layout(site)
    if text:
        Path("site.csv").write_text(text)
    days = read_at_the_second_try(f"data.path=site.{'csv' if text else 'xlsx'}", "data.timezone=Europe/Berlin")
    assert days.instances.names[0] == first and days.step_minutes == 15
    wrong = ~np.isclose(net_load(days), site.load - site.pv, atol=1e-6)
    assert wrong.sum() <= (2 if layout is counts_with_faults_newest_first else 0)  # the zero's two intervals are merged


def test_columns_without_names_go_by_their_numbers():
    site = Site("2024-06-01")
    Path("site.csv").write_text(no_header(site))
    keys = ["data.load.column=2", "data.pv.column=3", "data.load.unit=kW", "data.pv.unit=kW"]
    np.testing.assert_allclose(net_load(read("data.path=site.csv", *keys)), site.load - site.pv, atol=1e-9)


@pytest.mark.parametrize(
    ("title", "details", "key"),
    [
        ("Time (CET)", "", "data.stamp_timezone"),  # in June, nothing shows whether the clock moved
        ("Time (SAST)", "", "data.stamp_timezone"),
        ("Time", "Values are stamped at the end of the interval\n", "data.stamps"),
    ],
)
def test_a_header_that_does_not_settle_the_time_is_asked_about(title, details, key):
    site = Site("2024-06-01")
    Path("site.csv").write_text(details + csv(site.flows(**{title: site.start.strftime("%Y-%m-%d %H:%M")})))
    with pytest.raises(InputError, match=key):
        read("data.path=site.csv", "data.timezone=Europe/Berlin")


def test_consumption_beside_an_export_is_not_taken_for_the_load():
    site = Site("2024-06-01")
    flows = {"Consumption kWh": site.imported, "Export kWh": site.exported, "Generation kW": site.pv}
    Path("site.csv").write_text(csv(pd.DataFrame({"time": site.start} | flows)))
    days = read_at_the_second_try("data.path=site.csv")
    np.testing.assert_allclose(days.instances.outcome["load"].ravel(), site.load, atol=1e-9)


def test_a_grid_column_with_the_other_sign_is_noticed():
    site = Site("2024-06-01")
    Path("site.csv").write_text(csv(pd.DataFrame({"time": site.start, "Grid (kW)": site.pv - site.load})))
    with pytest.raises(InputError, match=r"data\.grid_import\.factor=-1"):
        read("data.path=site.csv")
    days = read("data.path=site.csv", "data.grid_import.factor=-1")
    np.testing.assert_allclose(net_load(days), site.load - site.pv, atol=1e-9)


def test_the_encoding_is_asked_for_together_with_the_rest():
    site = Site("2024-06-01")
    frame = site.flows(Zeit=site.start.strftime("%d.%m.%Y %H:%M")).assign(**{"Börsenpreis [ct/kWh]": site.price / 10})
    Path("site.csv").write_text(csv(frame), encoding="cp1252")
    days = read_at_the_second_try("data.path=site.csv", needs_price=True)
    np.testing.assert_allclose(days.instances.known["price"].ravel() * 1000, site.price)


def test_a_meters_end_stamps_do_not_shift_the_prices():
    site = Site("2024-06-01")
    Path("site.csv").write_text(csv(site.flows(time=site.end)))
    Path("prices.csv").write_text(csv(pd.DataFrame({"time": site.start, "EUR/MWh": site.price})[::4]))
    days = read("data.path=site.csv", "data.stamps=end", "data.price.path=prices.csv", needs_price=True)
    np.testing.assert_allclose(days.instances.known["price"].ravel() * 1000, site.price)


def test_a_logger_that_was_off_leaves_a_gap_and_not_a_steady_load():
    site = Site("2024-06-01", days=6)
    Path("site.csv").write_text(csv(site.flows(last_changed=site.start).drop(range(200, 280))))
    days = read("data.path=site.csv")
    assert "2024-06-03" not in days.instances.names


def test_only_forecasts_that_were_issued_by_midnight_are_used():
    site = Site("2024-06-01")
    Path("site.csv").write_text(csv(site.flows(time=site.start)))
    issues = pd.date_range(site.start[0] - pd.Timedelta("6h"), site.start[-1], freq="12h")  # at 18:00 and 06:00
    rows = [
        (issue, issue + pd.Timedelta(hours=lead), number) for number, issue in enumerate(issues) for lead in range(36)
    ]
    Path("forecast.csv").write_text(csv(pd.DataFrame(rows, columns=["issued", "valid", "kW"])))
    days = read("data.path=site.csv", "data.pv_forecast.path=forecast.csv")
    np.testing.assert_array_equal(days.instances.known["pv_forecast"], np.repeat([[0], [2], [4], [6]], 96, axis=1))


def test_tomorrows_prices_are_known_from_their_hour_on():
    site = Site("2024-06-01")
    Path("site.csv").write_text(csv(site.flows(time=site.start).assign(price_per_mwh=site.price)))
    known = read("data.path=site.csv", "data.prices_published_hour=13", needs_price=True).instances.known
    np.testing.assert_array_equal(known["price_tomorrow"], known["price"][[1, 2, 3, 3]])
    np.testing.assert_array_equal(known["published"], np.outer([1, 1, 1, 0], np.arange(96) >= 52))


def test_the_sample_layouts_give_the_bill_of_the_clean_file(reference):
    folder = reference / "layouts"
    clean = pd.read_csv(folder / "clean.csv")
    net = clean["load_kw"] - clean["pv_kw"]
    bill = (net * clean["price_per_mwh"] + 100 * net.clip(lower=0)).sum()
    for path in sorted(folder.iterdir()):
        meter, prices = (folder / "clean.csv", path) if "prices" in path.name else (path, folder / "clean.csv")
        keys = [f"data.path={meter}", f"data.price.path={prices}", "data.timezone=Europe/Berlin"]
        days = read_at_the_second_try(*keys, needs_price=True)
        net, price = net_load(days), days.instances.known["price"].ravel() * 1000
        assert (net * price + 100 * np.maximum(net, 0)).sum() == pytest.approx(bill, rel=1e-4), path.name
