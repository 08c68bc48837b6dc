"""Time zones: those that keys name, and those that a header names."""

import datetime
import re
import zoneinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from unify_cli.arrays import Array


class Clock(NamedTuple):
    """A zone, its offset in winter in minutes, and its short names in winter and in summer."""

    zone: str
    offset: int
    winter: tuple[str, ...]
    summer: tuple[str, ...]


# CST and IST are left out, as each names several zones.
CLOCKS = (
    Clock("Europe/London", 0, ("GMT", "WET"), ("BST", "WEST")),
    Clock("Europe/Berlin", 60, ("CET", "MEZ"), ("CEST", "MESZ")),
    Clock("Europe/Helsinki", 120, ("EET", "OEZ"), ("EEST", "OESZ")),
    Clock("America/New_York", -300, ("EST",), ("EDT",)),
    Clock("America/Chicago", -360, (), ("CDT",)),
    Clock("America/Denver", -420, ("MST",), ("MDT",)),
    Clock("America/Los_Angeles", -480, ("PST",), ("PDT",)),
    Clock("Australia/Adelaide", 570, ("ACST",), ("ACDT",)),
    Clock("Australia/Sydney", 600, ("AEST",), ("AEDT",)),
    Clock("Pacific/Auckland", 720, ("NZST",), ("NZDT",)),
)
OFFSETS = {"Z": 0, "UTC": 0}
OFFSETS |= {name: clock.offset for clock in CLOCKS for name in clock.winter}
OFFSETS |= {name: clock.offset + 60 for clock in CLOCKS for name in clock.summer}
_FIXED = re.compile(r"(?i)(?:UTC|GMT) ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?(?!\d)")


def zone_of(name: str) -> datetime.tzinfo:
    """A zone from a name such as Europe/Zurich, UTC or UTC+01:00."""
    if fixed := _FIXED.fullmatch(name):
        sign, hours, minutes = fixed.groups()
        offset = datetime.timedelta(hours=int(hours), minutes=int(minutes or 0))
        return datetime.timezone(offset if sign == "+" else -offset)
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"The time zone {name} is not known. Give one such as Europe/Zurich, or UTC.") from None


def fixed_zone(offset: int) -> str:
    """The name of the zone that is always this many minutes ahead of UTC."""
    hours, minutes = divmod(abs(offset), 60)
    return f"UTC{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"


def offsets_at(zone: str, minutes: Array) -> Array:
    """The zone's offset from UTC at these minutes since 1970 in UTC."""
    whole = np.floor(minutes).astype(np.int64)
    local = pd.to_datetime(whole, unit="m", utc=True).tz_convert(zone_of(zone))
    return _minutes(local.tz_localize(None)) - whole


def localised(wall: Array, zone: str, summer: Array) -> tuple[Array, Array]:
    """Times on the zone's clock as minutes in UTC, and which of them the clock skipped.

    Where an hour repeats, `summer` says which times belong to its first pass.
    """
    whole = np.floor(wall).astype(np.int64)
    local = pd.to_datetime(whole, unit="m").tz_localize(zone_of(zone), ambiguous=summer, nonexistent="NaT")
    skipped = np.asarray(local.isna())
    offset = np.where(skipped, 0, whole - _minutes(local.tz_convert(None)))
    return wall - offset, skipped


def zones_named(text: str, words: set[str], site_zone: str | None) -> list[str] | None:
    """The zones that a header may mean: none, one, or a fixed zone and one with summer time.

    CET is both the name of an offset and what people call a clock that moves in summer. The result is None for a name
    that looks like a zone's, and is not known.
    """
    if named := re.search(r"\b(Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)(/[A-Z][\w-]+)+", text):
        return [named[0]] if named[0] in zoneinfo.available_timezones() else None
    if fixed := _FIXED.search(text):
        return [fixed[0].upper().replace(" ", "")]
    capitals = {word.upper() for word in words}
    for clock in CLOCKS:
        winter, summer = capitals & set(clock.winter), capitals & set(clock.summer)
        if winter and summer:
            return [clock.zone]
        if (winter or summer) - {"GMT"}:
            return [fixed_zone(OFFSETS[min(winter or summer)]), clock.zone]
    if capitals & {"UTC", "GMT"}:
        return ["UTC"]

    short_names = set(re.findall(r"[(\[]([A-Z]{1,4}T)[)\]]", text)) | (capitals & {"CST", "IST"})
    if site_zone and short_names & _short_names(site_zone):
        return [site_zone]
    has_region = bool(words & {"pacific", "mountain", "central", "eastern", "standard"})
    return None if short_names or has_region else []


def _short_names(zone: str) -> set[str | None]:
    return {datetime.datetime(2024, month, 1, tzinfo=zone_of(zone)).tzname() for month in (1, 7)}


def _minutes(stamps: pd.DatetimeIndex) -> Array:
    return np.asarray(stamps.to_numpy().astype("datetime64[m]").astype(np.int64))
