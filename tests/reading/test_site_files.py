import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLE

from unify_cli import InputError, Stamps, Table, TableFormat, read_series
from unify_cli.settings import parse
from unify_cli.use_cases.ems.columns import CsvData
from unify_cli.use_cases.ems.csv_data import read_site
from unify_cli.use_cases.wsmc import files

CLEAN = pd.read_csv(SAMPLE)[16 * 96 : 24 * 96 - 4].reset_index(drop=True)  # eight days, with the spring clock change
UTC = pd.to_datetime(CLEAN["timestamp"], utc=True)
LOCAL = UTC.dt.tz_convert("Europe/Berlin")
BERLIN = {"timezone": "Europe/Berlin"}


def read(text, **keys):
    Path("site.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_site(parse(CsvData, {"path": "site.csv"} | keys))


def csv(frame=CLEAN, **options):
    return frame.to_csv(index=False, **options)


def stamped(stamps, pattern):
    return csv(CLEAN.assign(timestamp=stamps.dt.strftime(pattern)))


def in_watts(series, thousands):
    watts = [f"{kw * 1000:,.0f}".replace(",", thousands) for kw in CLEAN[f"{series}_kw"]]
    return CLEAN.assign(**{f"{series}_kw": watts}).rename(columns={f"{series}_kw": f"{series}_w"})


SPELLINGS = {
    "semicolons": (csv(sep=";", decimal=","), {}),
    "tabs": (csv(sep="\t"), {}),
    "quoted": (csv(quoting=1, decimal=","), {}),
    "windows": ("\ufeffsep=,\r\n" + csv(lineterminator="\r\n"), {}),
    "title": ("Load and PV report,,,\nExported,2024-05-01\n\n" + csv(), {}),
    "empty rows": (csv().replace("\n", "\n,,,\n \n", 9), {}),
    "total": (csv() + "Total,1,2,3\n", {}),
    "headers": (csv(CLEAN.set_axis(["Time Stamp", "Load (kW)", "PV [kW]", "Price (EUR/MWh)"], axis=1)), {}),
    "units row": (
        csv(CLEAN.set_axis(["time", "load", "pv", "price"], axis=1)).replace("\n", "\n,kW,kW,EUR/MWh\n", 1),
        {},
    ),
    "units spelt out": (
        csv(CLEAN.assign(load_kw=CLEAN["load_kw"] / 4)).replace("load_kw,pv_kw", "Load (k Wh),PV in kilowatts"),
        {},
    ),
    "currency": (csv(CLEAN.assign(price_per_mwh=CLEAN["price_per_mwh"].map("€{}".format))), {}),
    "newest first": (csv(CLEAN[::-1]), {}),
    "shuffled and repeated": (csv(pd.concat([CLEAN, CLEAN[5:9]]).sample(frac=1, random_state=0)), {}),
    "empty forecast column": (csv(CLEAN.assign(load_forecast_kw=np.nan)), {}),
    "total in the last column": (csv(CLEAN[CLEAN.columns[::-1]]) + "1,2,3,Total\n", {}),
    "eurocents": (csv(CLEAN.assign(price_per_mwh=CLEAN["price_per_mwh"] / 10)).replace("per_mwh", "eurocent_kwh"), {}),
    "overruled header": (csv().replace("load_kw", "load_w"), {"load": {"unit": "kW"}}),
    "three decimals": (csv(float_format="%.3f"), {}),
    "no last line break": (csv().rstrip(), {}),
    "watts with commas": (csv(in_watts("load", ",")), {}),
    "watts with dots": (csv(in_watts("load", ".")), {"load": {"decimal": ","}}),
    "index column": (CLEAN.to_csv(), {}),
    "minus sign": (csv().replace(",-", ",\u2212"), {}),
    "utf-16": (csv().encode("utf-16"), {"encoding": "utf-16"}),
    "day first": (stamped(LOCAL, "%d.%m.%Y %H:%M"), BERLIN),
    "month first": (stamped(LOCAL, "%m/%d/%Y %I:%M %p"), BERLIN),
    "month names": (stamped(LOCAL, "%a, %d %b %Y %H:%M:%S %z"), {}),
    "utc": (stamped(UTC, "%Y-%m-%dT%H:%MZ"), BERLIN),
    "unix": (csv(CLEAN.assign(timestamp=[int(stamp.timestamp()) for stamp in UTC])), BERLIN),
    "end stamps": (
        stamped((UTC + pd.Timedelta("15min")).dt.tz_convert("Europe/Berlin"), "%Y-%m-%d %H:%M"),
        BERLIN | {"stamps": "end"},
    ),
    "date and time": (csv(CLEAN.drop(columns="timestamp").assign(Date=LOCAL.dt.date, Time=LOCAL.dt.time)), BERLIN),
    "other units": (
        csv(
            pd.DataFrame(
                {
                    "timestamp": CLEAN["timestamp"],
                    "a": CLEAN["load_kw"] / 4,
                    "pv_w": CLEAN["pv_kw"] * 1000,
                    "Price ct/kWh": CLEAN["price_per_mwh"] / 10,
                }
            )
        ),
        {"load": {"column": "a", "unit": "kWh"}},
    ),
    "hourly prices": (
        csv(CLEAN.assign(price_per_mwh=CLEAN["price_per_mwh"].where(LOCAL.dt.minute == 0)))
        + CLEAN["timestamp"].iloc[-1][:8]
        + "04T00:00:00+02:00,,,1\n",
        {},
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_any_ordinary_spelling_reads_as_the_clean_file(name):
    days = read(SPELLINGS[name][0], **SPELLINGS[name][1]).instances
    at = days.every_step()
    assert list(days.lengths) == [96] * 4 + [92] + [96] * 3 and days.names[0] == "2024-03-27"
    found = [days.outcome["load"][at], days.outcome["pv"][at], days.known["price"][at] * 1000]
    np.testing.assert_allclose(np.transpose(found), CLEAN.iloc[:, 1:], atol=1e-9)


EARLY = CLEAN[-3 * 96 :]
FAULTS = {
    "is empty": b"",
    "not UTF-8": bytes(range(256)),
    "data.encoding": csv().encode("utf-16"),
    "no rows": csv(CLEAN[:0]),
    "line 765: it has 2 cells": csv()[:-12],
    "data.timezone": stamped(LOCAL, "%Y-%m-%d %H:%M"),
    "data.day_first": csv(EARLY.assign(timestamp=LOCAL.dt.strftime("%d/%m/%Y %H:%M%z"))),
    "two-digit year": stamped(LOCAL, "%d/%m/%y %H:%M%z"),
    "data.decimal": csv(CLEAN.assign(load_kw="1.234", pv_kw=0, price_per_mwh=50)),
    "'load_w': '7.000' may have a decimal mark or a thousands": csv(in_watts("load", ".").assign(load_w="7.000")),
    "'1.250' may have a decimal mark": csv(CLEAN.assign(load_kw=np.where(CLEAN.index % 2, "1.250", "950"))),
    "another decimal mark": csv(CLEAN.assign(pv_kw=np.where(CLEAN.index % 2, "1,5", "2.5"))),
    "line 7, column 'load_kw': 'inf'": csv(CLEAN.assign(load_kw=CLEAN["load_kw"].mask(CLEAN.index == 5, np.inf))),
    "'10²' is not a number": csv(CLEAN.assign(load_kw="10²")),
    "past the limit": csv(CLEAN.assign(load_kw=1e300)),
    "'high' is not a number": csv(CLEAN.assign(price_per_mwh="high")),
    "appears twice": csv(pd.concat([CLEAN, CLEAN[5:6].assign(load_kw=99)])),
    "is not a date": csv().replace("2024-03-28T05", "2024-13-48T05"),
    "though other stamps have": csv().replace("+01:00", "", 1),
    "data.has_pv=false": csv(CLEAN.drop(columns="pv_kw")),
    "data.load.unit": csv(CLEAN.rename(columns={"load_kw": "load"})),
    "data.pv.unit": csv().replace("pv_kw", "PV (W/m2)"),
    "may be in cents": csv(CLEAN.assign(price_per_mwh=25)).replace("price_per_mwh", "Price (gr/kWh)"),
    "running total": csv(CLEAN.assign(load_kw=CLEAN["load_kw"].cumsum().round(1))),
    "only rises": csv(CLEAN.assign(load_kw=5000 + CLEAN.index // 12).rename(columns={"load_kw": "load_kwh"})),
    "as positive numbers": csv(CLEAN.assign(pv_kw=-CLEAN["pv_kw"])),
    "line 98: it has": csv().replace("2024-03-28T00:00", '"2024-03-28T00:00'),
    "its own name": csv().replace("pv_kw", "load_kw"),
    "several columns": csv(CLEAN.assign(**{"Load kW": 1})),
    "no whole day": csv(CLEAN[:50]),
    "minutes apart": csv(CLEAN[::96]),
    "20 years": csv().replace("2024-03-27T00:00", "1971-03-27T00:00"),
    "no value": csv(CLEAN.assign(price_per_mwh=np.nan)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_or_an_ambiguity_is_named(cause):
    with pytest.raises(InputError) as caught:
        read(FAULTS[cause])
    assert cause in str(caught.value)


@pytest.mark.parametrize(("column", "code"), [("load_kw", -9999), ("pv_kw", 999999), ("load_kw", 65535)])
def test_a_loggers_error_code_is_a_gap(column, code):
    days = read(csv(CLEAN.assign(**{column: CLEAN[column].mask(CLEAN.index == 50, code)})))
    assert days.instances.outcome[column[:-3]][0, 50] == pytest.approx((CLEAN[column][49] + CLEAN[column][51]) / 2)
    assert f"such as {code} as missing" in str(days.notes)


@pytest.mark.parametrize("usual", [80, 9999])
def test_real_readings_that_look_like_codes_stay(usual):
    watts = np.where(CLEAN.index % 7, usual, 999 if usual == 80 else 9999)
    days = read(csv(CLEAN.assign(load_kw=watts)).replace("load_kw", "load_w"))
    np.testing.assert_allclose(days.instances.outcome["load"][0], watts[:96] / 1000)


def test_a_price_at_the_markets_cap_is_a_price():
    days = read(csv(CLEAN.assign(price_per_mwh=CLEAN["price_per_mwh"].mask(CLEAN.index == 50, 9999))))
    assert days.instances.known["price"][0, 50] == pytest.approx(9.999)


def test_an_oversized_file_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(2**32)
    with pytest.raises(InputError, match="larger than the limit"):
        read_site(CsvData(path="huge.csv"))


def test_short_gaps_are_filled_and_long_ones_drop_their_day():
    days = read(csv(CLEAN[10:].drop([*range(196, 199), *range(300, 320)])))
    assert list(days.instances.names[:3]) == ["2024-03-28", "2024-03-29", "2024-03-31"] and list(
        days.instances.position[:3]
    ) == [0, 1, 3]
    np.testing.assert_allclose(
        days.instances.outcome["load"][1, 3:8], np.linspace(CLEAN["load_kw"][195], CLEAN["load_kw"][199], 5)
    )
    np.testing.assert_allclose(days.instances.known["price"][1, 3:7] * 1000, CLEAN["price_per_mwh"][195])
    assert "filled 3 missing steps" in str(days.notes) and "minutes: 2024-03-30" in str(days.notes)


def test_energy_is_read_by_each_rows_own_resolution():
    hourly = CLEAN[: 2 * 96 : 4].assign(load_kw=8.0)
    days = read(csv(pd.concat([hourly, CLEAN[2 * 96 :].assign(load_kw=2.0)])), load={"unit": "kWh"})
    assert days.step_minutes == 15 and len(days.instances) == 8 and (days.instances.outcome["load"] == 8).all()


def test_forecasts_are_the_mean_of_the_last_seven_days():
    days, load = read_site(CsvData(path=SAMPLE)).instances, pd.read_csv(SAMPLE)["load_kw"].to_numpy()
    np.testing.assert_allclose(days.known["load_forecast"][10, :96], load[3 * 96 : 10 * 96].reshape(7, 96).mean(axis=0))


def test_the_raw_exports_hold_the_benchmarks_numbers(reference):
    meter = {"path": reference / "exports" / "meter_2019_end_stamps.csv", "stamps": "end"}
    keys = {
        "load": meter | {"column": "Overall_Consumption_Calc_kW"},
        "pv": meter | {"column": "Generation_kW"},
        "timezone": "Europe/Zurich",
    }
    keys["price"] = {"path": reference / "exports" / "prices_de_2019_local_time.csv", "unit": "per_mwh"}
    raw, clean = read_site(parse(CsvData, keys)), read_site(CsvData(path=reference / "site" / "site_2019.csv"))
    assert raw.instances.fingerprint() == clean.instances.fingerprint()


@pytest.mark.parametrize(
    ("name", "column", "rows", "first"),
    [("smard_prices_2023_2024", "Deutschland", 17544, -5.17), ("smard_load_forecast_2024", "Gesamt", 4559, 39523.75)],
)
def test_the_smard_exports_load(reference, name, column, rows, first):
    path, form = reference / "exports" / f"{name}.csv", Stamps(**BERLIN)
    table = Table(path, form, Stamps.names_time)
    series = read_series(table, [table.find(column, "")], form)
    assert (len(series.start), series.values[0, 0]) == (rows, first) and (np.diff(series.start) == 60).all()
    np.testing.assert_array_equal(
        series.values[:, 0], pd.read_csv(path, sep=";", decimal=",", thousands=".").iloc[:, 2]
    )


@pytest.mark.parametrize("kind", ["site", "history", "sets", "or-library"])
def test_fuzzed_files_are_read_or_refused_and_never_crash(kind):
    history, sets = (ROOT / "data" / f"generated_{name}.csv" for name in ("history", "sets"))
    original, reader = {
        "site": (csv(CLEAN[:384:4]), lambda: read_site(CsvData(path="fuzzed")).instances.outcome["load"]),
        "history": (
            history.read_text()[:400].rpartition("\n")[0],
            lambda: files.read_history(files.CsvData(path="fuzzed", sets=sets)).instances.known["x"],
        ),
        "sets": (
            sets.read_text(),
            lambda: files.read_sets(Path("fuzzed"), TableFormat()).with_penalties(10, None).penalty,
        ),
        "or-library": (
            "3 4\n1 2 3 4\n2 1 2\n1 3\n2 2 4\n",
            lambda: files.read_sets(Path("fuzzed"), TableFormat()).with_penalties(10, None).penalty,
        ),
    }[kind]
    rng, pieces, read_count = (
        np.random.default_rng(0),
        [*',;\n\t"-+:.T09 e', "", "", "1e999", "nan", "\u0663", "\u00b2", "99999999999999999999"],
        0,
    )
    for _ in range(400):
        text = original
        for _ in range(rng.integers(1, 4)):
            at = int(len(text) * rng.random() ** 2)
            text = (
                text[:at]
                + rng.choice(pieces)
                + text[at + rng.choice([0, 1, 2, 30, 9999], p=[0.3, 0.4, 0.2, 0.07, 0.03]) :]
            )
        Path("fuzzed").write_text(text, encoding="utf-8")
        with contextlib.suppress(InputError):
            assert np.isfinite(reader()).all()
            read_count += 1
    assert 0 < read_count < 400
