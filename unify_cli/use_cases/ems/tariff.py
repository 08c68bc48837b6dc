"""What a site pays: prices by step, and a monthly charge on its peaks."""

from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from unify_cli import Array, Settings

KWH_PER_MWH = 1000
MARKET_FEE_PER_MWH = 100.0  # network fees and levies on top of a bare market price, where none are given
ROUNDING_KW = 1e-6  # a peak that the solver holds at a tier's limit stays in that tier
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

Price = Annotated[float, Field(ge=-1e6, le=1e6)]
Cost = Annotated[float, Field(ge=0, le=1e6)]
Hour = Annotated[float, Field(ge=0, le=24)]


class Window(Settings):
    """Times by local hour, weekday and month. Whatever is left out is not restricted."""

    hours: tuple[Hour, Hour] | None = None  # from and until; [22, 6] runs over midnight
    weekdays: Annotated[list[Annotated[int, Field(ge=1, le=7)]], Field(min_length=1)] | None = None  # 1 is Monday
    months: Annotated[list[Annotated[int, Field(ge=1, le=12)]], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.hours is not None and self.hours[0] == self.hours[1]:
            raise ValueError(f"hours={list(self.hours)} holds no time. Give [from, until], or leave it out.")
        return self

    def holds(self, dates: Array, minutes: Array) -> Array:
        """Whether the steps that start on these dates, so many minutes after midnight, lie in the window."""
        dates = np.asarray(dates).astype("datetime64[D]")
        inside = np.ones(np.broadcast_shapes(dates.shape, np.shape(minutes)), bool)
        if self.hours is not None:
            start, end = self.hours
            started, not_ended = minutes >= 60 * start, minutes < 60 * end
            inside &= (started & not_ended) if start < end else (started | not_ended)
        if self.weekdays is not None:
            inside &= np.isin((dates.astype(int) + 3) % 7 + 1, self.weekdays)  # 1970 began on a Thursday
        if self.months is not None:
            inside &= np.isin(month_number(dates), self.months)
        return inside

    def in_words(self) -> str:
        """Such as "from 7 to 21 h on Mon, Tue"."""
        parts = []
        if self.hours is not None:
            parts.append(f"from {self.hours[0]:g} to {self.hours[1]:g} h")
        if self.weekdays is not None:
            parts.append("on " + ", ".join(WEEKDAYS[day - 1] for day in self.weekdays))
        if self.months is not None:
            parts.append("in the months " + ", ".join(map(str, self.months)))
        return " ".join(parts) or "at all times"


class Period(Window):
    """A time-of-use period. Within it, the keys that it gives replace the tariff's own."""

    import_price_per_mwh: Price | None = None
    export_price_per_mwh: Price | None = None
    import_fee_per_mwh: Price | None = None

    @model_validator(mode="after")
    def _sets_a_price(self) -> Self:
        if self.import_price_per_mwh is not None and self.import_fee_per_mwh is not None:
            raise ValueError("A period's import_price_per_mwh is the whole price, so it takes no import_fee_per_mwh.")
        if self.import_price_per_mwh is None and self.export_price_per_mwh is None and self.import_fee_per_mwh is None:
            raise ValueError("A period needs import_price_per_mwh, export_price_per_mwh or import_fee_per_mwh.")
        return self


class Tariff(Settings):
    """The keys of `plant` that describe the bill. `conf/plant/site.yaml` explains each."""

    import_fee_per_mwh: Price | None
    export_fee_per_mwh: Price
    import_price_per_mwh: Price | None
    export_price_per_mwh: Price | None
    periods: Annotated[list[Period], Field(max_length=100)]
    tax_factor: Annotated[float, Field(ge=1, le=3)]
    peak_price_per_kw: Cost
    peak_tiers: Annotated[list[tuple[Annotated[float, Field(gt=0, le=1e7)], Cost]], Field(max_length=20)]
    peak_days: Annotated[int, Field(ge=1, le=10)]
    peak_window: Window | None

    @model_validator(mode="after")
    def _consistent_tariff(self) -> Self:
        if len(self.peak_tiers) == 1:
            raise ValueError("plant.peak_tiers needs two tiers or more: the last one also covers every higher peak.")
        for (limit, fee), (next_limit, next_fee) in pairwise(self.peak_tiers):
            if next_limit <= limit or next_fee <= fee:
                raise ValueError("plant.peak_tiers must be [[up to kW, fee], ...], with both rising from tier to tier.")
        if not self.has_peak_charge and (self.peak_window is not None or self.peak_days > 1):
            raise ValueError("plant.peak_window and plant.peak_days need plant.peak_price_per_kw or plant.peak_tiers.")
        if self.import_price_per_mwh is not None and any(p.import_fee_per_mwh is not None for p in self.periods):
            raise ValueError("plant.import_price_per_mwh is the whole price, so give periods a price and not a fee.")
        return self

    @property
    def has_peak_charge(self) -> bool:
        """Whether the bill depends on the month's peaks."""
        return bool(self.peak_price_per_kw or self.peak_tiers)

    @property
    def has_plain_peak_charge(self) -> bool:
        """Whether the charge is just a price per kW of the month's one highest import."""
        return self.has_peak_charge and not self.peak_tiers and self.peak_days == 1

    @property
    def has_only_tiers(self) -> bool:
        """Whether the charge stays the same up to each tier's limit."""
        return bool(self.peak_tiers) and not self.peak_price_per_kw

    @property
    def price_of_a_kw(self) -> float:
        """What one more kW of the month's peak costs, with tax, and on average over the tiers."""
        price = self.peak_price_per_kw
        if self.peak_tiers:
            (first_limit, first_fee), (last_limit, last_fee) = self.peak_tiers[0], self.peak_tiers[-1]
            price += (last_fee - first_fee) / (last_limit - first_limit)
        return self.tax_factor * price

    @property
    def needs_price(self) -> bool:
        """Whether any step's price comes from the data."""
        return any(self._reads_the_data())

    def _reads_the_data(self) -> tuple[bool, bool]:
        """Whether some import's price, and some export's, is left to the data."""
        if not self.periods:
            return self.import_price_per_mwh is None, self.export_price_per_mwh is None
        year, minutes = np.arange("2024-01-01", "2025-01-01", dtype="datetime64[D]")[:, None], np.arange(24 * 60)
        buy, sell = self.prices(year, minutes, np.full((len(year), len(minutes)), np.nan))
        return bool(np.isnan(buy).any()), bool(np.isnan(sell).any())

    def fee(self, has_export_price: bool) -> float:
        """What is added to the data's price, per MWh. Beside an export price, that price is already the import's."""
        if self.import_fee_per_mwh is not None:
            return self.import_fee_per_mwh
        return 0.0 if has_export_price else MARKET_FEE_PER_MWH

    def prices(self, dates: Array, minutes: Array, price: Array, export: Array | None = None) -> tuple[Array, Array]:
        """What a kWh costs to import and earns as export, from the data's prices per kWh."""
        buy = price + self.fee(export is not None) / KWH_PER_MWH
        sell = (price if export is None else export) - self.export_fee_per_mwh / KWH_PER_MWH
        if self.import_price_per_mwh is not None:
            buy = np.full_like(price, self.import_price_per_mwh / KWH_PER_MWH)
        if self.export_price_per_mwh is not None:
            sell = np.full_like(price, self.export_price_per_mwh / KWH_PER_MWH)
        for period in self.periods:  # where two overlap, the later one wins
            inside = period.holds(dates, minutes)
            if period.import_fee_per_mwh is not None:
                buy = np.where(inside, price + period.import_fee_per_mwh / KWH_PER_MWH, buy)
            if period.import_price_per_mwh is not None:
                buy = np.where(inside, period.import_price_per_mwh / KWH_PER_MWH, buy)
            if period.export_price_per_mwh is not None:
                sell = np.where(inside, period.export_price_per_mwh / KWH_PER_MWH, sell)
        return self.tax_factor * buy, sell

    def peak_counts(self, dates: Array, minutes: Array) -> Array:
        """Whether an import in these steps counts towards the month's peak."""
        return (self.peak_window or Window()).holds(dates, minutes)

    def tier(self, peak_kw: Array) -> Array:
        """The index of the tier that each peak lies in."""
        limits = np.array([limit for limit, _ in self.peak_tiers[:-1]])
        return limits.searchsorted(peak_kw - ROUNDING_KW)

    def paid_for(self, peak_kw: Array) -> Array:
        """The highest peak that costs no more than this one: the limit of its tier, if there are tiers."""
        if not self.has_only_tiers:
            return peak_kw
        limits = np.array([limit for limit, _ in self.peak_tiers])
        tier = self.tier(peak_kw)
        return np.where(tier < len(limits) - 1, limits[tier], np.maximum(peak_kw, limits[-1]))

    def peak_charge(self, daily_peaks: Array) -> float:
        """The charge for a month with these daily peaks, in kW."""
        peak = np.sort(daily_peaks)[-self.peak_days :].sum() / self.peak_days
        fee = self.peak_tiers[int(self.tier(peak))][1] if self.peak_tiers else 0.0
        return float(self.tax_factor * (self.peak_price_per_kw * peak + fee))

    def in_words(self, has_export_price: bool) -> str:
        """The tariff as a run prints it."""
        imports_read, exports_read = self._reads_the_data()
        imports, exports = self._imports_in_words(imports_read, has_export_price), self._exports_in_words(exports_read)
        sentences = [f"Tariff: {imports}, and {exports}."]
        if self.import_fee_per_mwh is None and imports_read and self.fee(has_export_price):
            sentences.append("That fee is the default: set plant.import_fee_per_mwh, to 0 if your price includes it.")
        for period in self.periods:
            given = period.model_dump(exclude=set(Window.model_fields), exclude_none=True)
            changes = " and ".join(f"{key.replace('_', ' ')} is {value:g}" for key, value in given.items())
            sentences.append(f"The {changes.replace('mwh', 'MWh')} {period.in_words()}.")
        if self.has_peak_charge:
            sentences.append(self._peaks_in_words())
        if self.tax_factor != 1:
            sentences.append(f"Tax multiplies import prices and peak charges by {self.tax_factor:g}.")
        return " ".join(sentences)

    def _imports_in_words(self, reads_the_data: bool, has_export_price: bool) -> str:
        if self.import_price_per_mwh is not None:
            return f"imports cost {self.import_price_per_mwh:g} per MWh"
        if not reads_the_data:
            return "imports are priced by period"
        if fee := self.fee(has_export_price):
            return f"imports cost the data's price plus a fee of {fee:g} per MWh"
        return "imports cost the data's price with no fee"

    def _exports_in_words(self, reads_the_data: bool) -> str:
        if self.export_price_per_mwh is not None:
            return f"exports earn {self.export_price_per_mwh:g} per MWh"
        if not reads_the_data:
            return "exports are priced by period"
        if self.export_fee_per_mwh:
            return f"exports earn the data's price less a fee of {self.export_fee_per_mwh:g} per MWh"
        return "exports earn the data's price"

    def _peaks_in_words(self) -> str:
        peak = "highest import" if self.peak_days == 1 else f"mean of its {self.peak_days} highest daily peaks"
        if self.peak_window is not None:
            peak += " " + self.peak_window.in_words()
        charges = [f"{self.peak_price_per_kw:g} per kW"] if self.peak_price_per_kw else []
        if self.peak_tiers:
            tiers = ", ".join(f"{fee:g} up to {limit:g} kW" for limit, fee in self.peak_tiers[:-1])
            charges.append(f"{tiers} and {self.peak_tiers[-1][1]:g} above")
        return f"Each month's {peak} costs {', plus '.join(charges)}."


def month_number(dates: Array) -> Array:
    """From 1 for January to 12."""
    return dates.astype("datetime64[M]").astype(int) % 12 + 1
