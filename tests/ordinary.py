"""Ordinary series whose forecast anyone could sketch, with the checks that it must pass.

Right values are the generator's own signal, and never come from jts.
"""

from dataclasses import dataclass, field

import holidays
import numpy as np
import pandas as pd
from dateutil.easter import easter

import jts

CASES = {}
WEEK = np.array([1.0, 0.95, 0.97, 1.05, 1.25, 1.4, 0.8])
DAY = pd.Timedelta(days=1)


@dataclass
class Case:
    data: pd.DataFrame
    horizon: int
    checks: list  # of (label, measure(frame), right value, tolerance)
    fit: dict = field(default_factory=dict)  # options of jts.fit
    future: object = None
    per: object = None  # measure totals of this many steps
    refusal: str = ""  # the input is ambiguous, and a refusal that holds this text is right too


def case(generator):
    CASES[generator.__name__] = generator
    return generator


def split(rng, times, signal, horizon, noise=0.04):
    """The noisy history, and the signal over the horizon."""
    signal = np.asarray(signal, float)
    values = (signal * (1 + noise * rng.standard_normal(len(signal)))).round(2)
    history = pd.DataFrame({"time": times, "y": values})[:-horizon]
    return history, pd.Series(signal, times)[-horizon:]


def level(label, truth, where, share=0.15, floor=0.0, column="mean"):
    """The forecast's average at some times should be the signal's."""
    part = truth[np.asarray(where)]
    assert len(part), label
    right = part.mean()

    def measure(out):
        return out.set_index("time")[column].reindex(part.index).mean(skipna=False)

    return label, measure, right, max(share * abs(right), floor)


def largest(column, right, tolerance):
    return f"largest {column}", lambda out: out[column].max(), right, tolerance


def error(truth, limit):
    """The mean absolute error against the signal, in percent of its mean."""

    def miss(out):
        return (out.set_index("time")["mean"].reindex(truth.index) - truth).abs()

    return (
        "error, % of the mean",
        lambda out: 100 * miss(out).mean(skipna=False) / truth.mean(),
        0,
        limit,
    )


# Shocks, shifts and outliers


@case
def smooth_turn(rng):
    """A head count that grew by 3% for 50 years, then turned smoothly to a fall of 2% a year."""
    growth = np.r_[np.full(50, 0.03), 0.02, 0.01, 0, -0.01, np.full(4, -0.02)]
    growth += 0.003 * np.sin(np.arange(58) / 4 + rng.uniform(0, 6))
    y = (1e6 * np.exp(np.cumsum(growth))).round()
    data = pd.DataFrame({"year": np.arange(1965, 2022), "y": y[:-1]})
    return Case(data, 5, [("next year", lambda o: o["mean"].iloc[0], y[-1], 0.03 * y[-1])])


@case
def solar_panel(rng):
    """Hourly output, zero at night, with cloudy days. Nothing ever exceeds 100."""
    t = pd.date_range("2023-03-01", periods=24 * 152, freq="h")
    sun = np.maximum(np.sin((t.hour - 6) / 12 * np.pi), 0).round(6) ** 1.5
    y = 100 * sun * np.repeat(rng.beta(2, 1, 152), 24) * rng.uniform(0.85, 1, len(t))
    data, truth = pd.DataFrame({"time": t, "y": y.round(1)})[:-48], pd.Series(62 * sun, t)[-48:]
    checks = [
        level("noon", truth, truth.index.hour == 12, 0.35),
        level("night's q0.9", truth, truth == 0, floor=1, column="q0.9"),
    ]
    return Case(data, 48, checks)


@case
def peak_seen_twice(rng):
    """Two years of months. Both Decembers were five times the rest."""
    t = pd.date_range("2022-01-01", periods=36, freq="MS")
    data, truth = split(rng, t, 100 * np.where(t.month == 12, 5, 1), 12, 0.03)
    return Case(data, 12, [level("December", truth, truth > 100, 0.3)])


@case
def one_off_is_not_a_season(rng):
    """Twenty months of days, flat but for one bad month a year before the forecast."""
    t = pd.date_range("2022-01-01", "2023-10-15")
    data, _truth = split(
        rng, t, 100 + 60 * np.exp(-(((t - pd.Timestamp("2022-10-01")).days / 12) ** 2)), 28, 0.01
    )

    def covered(out):
        return (out["q0.1"] <= 101).mean()

    return Case(data, 28, [("share of days whose q0.1 allows no repeat", covered, 1, 0.1)])


@case
def launch(rng):
    """Months near 100, and the last three near 500."""
    t = pd.date_range("2020-01-01", periods=39, freq="MS")
    data, truth = split(rng, t, np.where(np.arange(39) >= 33, 500, 100), 3, 0.03)
    return Case(data, 3, [level("median", truth, truth > 0, 0.2, column="q0.5")])


@case
def unmarked_promotions(rng):
    """One week in ten, at random, sells four times the rest. The year's total must count them."""
    t = pd.date_range("2020-01-06", periods=208, freq="7D")
    y = (100 * np.where(rng.permutation(208) < 21, 4, 1) * rng.normal(1, 0.05, 208)).round(1)
    return Case(
        pd.DataFrame({"time": t, "y": y}),
        52,
        [("year's mean", lambda o: o["mean"].iloc[0], 6775, 800)],
        per=52,
    )


@case
def three_month_lockdown(rng):
    """Steady monthly sales fell by 80% for April to June 2020, then came back. Forecast 2021."""
    t = pd.date_range("2015-01-01", "2021-12-01", freq="MS")
    shut = (t >= "2020-04-01") & (t <= "2020-06-01")
    data, truth = split(
        rng, t, 1000 * (1 + 0.15 * np.sin(t.month * np.pi / 6)) * np.where(shut, 0.2, 1), 12, 0.03
    )
    return Case(
        data,
        12,
        [level("April to June", truth, truth.index.month.isin([4, 5, 6]), 0.1), error(truth, 6)],
    )


@case
def erratic_two_years(rng):
    """24 erratic months with no trend."""
    y = rng.gamma(1.2, 70, 24).round(1)
    data = pd.DataFrame({"time": pd.date_range("2022-01-01", periods=24, freq="MS"), "y": y})
    return Case(
        data,
        18,
        [
            ("mean", lambda o: o["mean"].mean(), 84, 42),
            ("largest mean", lambda o: o["mean"].max(), 84, 100),
        ],
    )


# Zeros and counts


@case
def december_only(rng):
    """Five years of months. The product sells 500 in December and nothing otherwise."""
    t = pd.date_range("2019-01-01", periods=72, freq="MS")
    data, truth = split(rng, t, 500 * (t.month == 12), 12, 0.1)
    data["y"] = data.y.round()
    return Case(
        data,
        12,
        [
            level("December", truth, truth > 0, 0.25),
            level("other months", truth, truth == 0, floor=10),
        ],
    )


@case
def closed_sundays(rng):
    """Three years of days, with a zero on every Sunday."""
    t = pd.date_range("2021-01-01", "2024-01-28")
    data, truth = split(
        rng,
        t,
        1000 * WEEK[t.day_of_week] * (t.day_of_week < 6) * (1 + 0.3 * np.sin(t.day_of_year / 58.1)),
        28,
        0.1,
    )
    sunday = truth.index.day_of_week == 6
    return Case(
        data,
        28,
        [
            level("Sundays", truth, sunday, floor=20),
            level("Sundays' q0.9", truth, sunday, floor=50, column="q0.9"),
            level("open days", truth, ~sunday, 0.07),
        ],
    )


@case
def closed_weekends_and_holidays(rng):
    """Four years of days, zero on weekends and German holidays, with holidays='DE'."""
    t = pd.date_range("2020-01-01", "2024-05-31")
    free = t.isin(pd.to_datetime(list(holidays.DE(years=range(2020, 2025)))))
    data, truth = split(rng, t, 1000 * (t.day_of_week < 5) * ~free, 70, 0.08)
    free, work = free[-70:], truth.index.day_of_week < 5
    checks = [
        level("holidays", truth, free & work, floor=100),
        level("weekends", truth, ~work, floor=30),
        level("open days", truth, work & ~free, 0.07),
    ]
    return Case(data, 70, checks, fit={"holidays": "DE"})


@case
def rare_returns(rng):
    """Lumpy daily sales, with a return on one day in 200."""
    t = pd.date_range("2022-01-01", periods=600)
    y = rng.negative_binomial(0.6, 0.05, 600).astype(float)
    y[[90, 300, 470]] = -2
    return Case(
        pd.DataFrame({"time": t, "y": y}), 28, [("lowest q0.1", lambda o: o["q0.1"].min(), 0, 0.5)]
    )


@case
def revenue_with_absent_days(rng):
    """A row only for the days with a sale, one in five."""
    t = pd.date_range("2023-01-01", periods=365)
    sold = rng.poisson(0.2, 365)
    data = pd.DataFrame({"time": t, "y": (sold * 19.99).round(2)})[sold > 0]
    return Case(
        data, 30, [("30 days' total", lambda o: o["mean"].sum(), 120, 50)], refusal="absent"
    )


# Times that never have a row


@case
def saturating_percent(rng):
    """A share, written with a percent sign, that has risen along an S-curve to 98%."""
    odds = (np.arange(60) - 28) / 8 + rng.normal(0, 0.05, 60)
    shares = [f"{100 / (1 + np.exp(-x)):.1f}%" for x in odds]
    data = pd.DataFrame({"time": pd.date_range("2019-01-01", periods=60, freq="MS"), "y": shares})
    return Case(data, 24, [largest("mean", 98.5, 1.5), largest("q0.9", 99, 1)])


@case
def occupancy_at_cap(rng):
    """Three years of weekly occupancy that sits at 100% through each summer."""
    t = pd.date_range("2021-01-04", periods=156, freq="W-MON")
    demand = 75 + 0.06 * np.arange(156) - 30 * np.cos(t.day_of_year / 58.1) + rng.normal(0, 3, 156)
    data = pd.DataFrame({"time": t, "y": np.minimum(100, demand).round(1)})
    return Case(data, 52, [largest("mean", 100, 1), largest("q0.9", 100, 1)])


@case
def opening_hours_only(rng):
    """Twelve weeks of hours, with rows only from 9 to 16 on weekdays."""
    t = pd.date_range("2024-01-01", periods=13 * 168, freq="h")
    t = t[(t.hour >= 9) & (t.hour <= 16) & (t.day_of_week < 5)]
    data, truth = split(
        rng, t, (60 + 40 * np.sin((t.hour - 9) / 7 * np.pi)) * WEEK[t.day_of_week], 40
    )

    def week(o):
        return o["mean"][o.time <= truth.index[-1]].sum()

    return Case(
        data, 168, [("next week's total", week, truth.sum(), 0.1 * truth.sum()), error(truth, 5)]
    )


@case
def no_sunday_rows(rng):
    """A shop's file has rows for Monday to Saturday only."""
    t = pd.date_range("2023-01-02", "2024-01-27")
    t = t[t.day_of_week < 6]
    data, truth = split(rng, t, 1000 * WEEK[t.day_of_week], 12)

    def sold(o):
        return o["mean"][o.time.dt.day_of_week == 6].sum() / 2

    return Case(data, 14, [("sales per Sunday (no row, or 0)", sold, 0, 50), error(truth, 4)])


# The calendar


@case
def ramp_within_month(rng):
    """Two years of days that climb from 70 to 130 through each month."""
    t = pd.date_range("2022-01-01", "2024-02-29")
    data, truth = split(
        rng, t, (70 + 60 * (t.day - 1) / (t.days_in_month - 1)) * WEEK[t.day_of_week], 60
    )
    day = truth.index.day
    return Case(
        data,
        60,
        [level("days 1-5", truth, day <= 5, 0.1), level("days 26-31", truth, day >= 26, 0.1)],
    )


@case
def month_end_spike(rng):
    """Three years of days. The last day of each month is three times the rest."""
    t = pd.date_range("2021-01-01", "2024-04-10")
    data, truth = split(rng, t, 200 * WEEK[t.day_of_week] * np.where(t.is_month_end, 3, 1), 91)
    end = truth.index.is_month_end
    return Case(data, 91, [level("month ends", truth, end), level("other days", truth, ~end, 0.05)])


@case
def yearly_peak_day(rng):
    """Five years of days. Each 14 February is five times the rest. No holidays are given."""
    t = pd.date_range("2019-01-01", "2024-02-28")
    data, truth = split(
        rng, t, 200 * WEEK[t.day_of_week] * np.where((t.month == 2) & (t.day == 14), 5, 1), 28
    )
    return Case(data, 28, [level("14 February", truth, truth.index.day == 14, 0.25)])


@case
def holiday_in_week_ending(rng):
    """Weeks dated by their Saturday. The week with Good Friday is 60% up, and that day is given."""
    t = pd.date_range("2017-01-07", "2024-06-29", freq="W-SAT")
    days = pd.to_datetime([easter(y) for y in range(2017, 2026)]) - 2 * DAY
    hit = t.isin(days + DAY)
    data, truth = split(rng, t, 1000 * (1 + 0.6 * hit), 26, 0.03)
    table = pd.DataFrame({"holiday": "Good Friday", "date": days})
    return Case(data, 26, [level("Easter week", truth, hit[-26:], 0.1)], fit={"holidays": table})


@case
def working_days_in_month(rng):
    """Monthly totals of 50 for each weekday in the month."""
    t = pd.date_range("2016-01-01", "2024-12-01", freq="MS")
    days = np.busday_count(
        t.values.astype("M8[D]"), (t + pd.offsets.MonthBegin()).values.astype("M8[D]")
    )
    data, truth = split(rng, t, 50 * days, 12, 0.01)
    return Case(data, 12, [error(truth, 2)])


# Regressors and holidays


@case
def promotion_of_a_slow_mover(rng):
    """Counts of 0.3 a day, and 1.5 on promotion."""
    t = pd.date_range("2022-01-01", periods=758)
    offer = (np.arange(758) // 7 % 5 == 1) * 1.0
    table = pd.DataFrame({"time": t, "y": rng.poisson(0.3 + 1.2 * offer), "offer": offer})
    truth = pd.Series(0.3 + 1.2 * offer, t)[-28:]
    checks = [
        level("on offer", truth, truth > 1, 0.25),
        level("other days", truth, truth < 1, 0.25),
    ]
    return Case(
        table[["time", "y"]][:-28],
        28,
        checks,
        {"regressors": table[["time", "offer"]][:-28]},
        table[["time", "offer"]][-28:],
    )


@case
def heating_and_cooling(rng):
    """Daily load rises on both sides of 18 degrees."""
    t = pd.date_range("2021-01-01", "2023-05-14")
    heat = (16 - 10 * np.cos(t.day_of_year / 58.1) + rng.normal(0, 5, len(t))).round(1)
    data, truth = split(rng, t, 100 + 4 * np.abs(heat - 18), 28, 0.02)
    table = pd.DataFrame({"time": t, "heat": heat})
    return Case(data, 28, [error(truth, 4)], {"regressors": table[:-28]}, table[-28:])


@case
def estimated_lunar_holiday(rng):
    """Sales are 80% up on Eid al-Fitr, whose future dates the holidays package calls estimated."""
    t = pd.date_range("2022-01-01", "2027-03-31")
    days = [
        day
        for day, name in holidays.AE(years=range(2022, 2028), language="en_US").items()
        if "Fitr" in name
    ]
    data, truth = split(rng, t, 100 * np.where(t.isin(pd.to_datetime(days)), 1.8, 1), 45, 0.03)
    return Case(data, 45, [level("Eid", truth, truth > 100)], {"holidays": "AE"})


# Totals and long horizons


@case
def steady_year_ahead(rng):
    """Three years of days that wander about one level. A year on, they still will."""
    t = pd.date_range("2021-01-01", periods=1095)
    wander = (
        pd.Series(rng.normal(size=1095))
        .ewm(alpha=0.1, adjust=False)
        .mean()
        .clip(-0.8, 0.8)
        .to_numpy()
    )
    y = np.exp(4.6 + 1.2 * wander + 0.1 * rng.normal(size=1095)).round(1)

    def width(o):
        return (o["q0.9"] - o["q0.1"])[-28:].mean() / np.ptp(np.quantile(y, [0.1, 0.9]))

    return Case(
        pd.DataFrame({"time": t, "y": y}), 365, [("80% width over the history's", width, 1.1, 0.45)]
    )


def faults(made):
    """What is wrong with jts's forecast of a case."""
    try:
        fit = jts.fit(jts.TimeSeries.from_frame(made.data), **made.fit)
        forecast = jts.forecast(fit, made.horizon, future=made.future)
    except jts.InputError as refusal:
        return [] if made.refusal and made.refusal in str(refusal) else [f"refused: {refusal}"]
    out = (forecast.per(made.per) if made.per else forecast).to_frame(quantiles=[0.1, 0.5, 0.9])
    found = [
        (label, float(measure(out)), right, limit) for label, measure, right, limit in made.checks
    ]
    return [
        f"{label} is {got:.5g}, not {right:.5g} ± {limit:.3g}"
        for label, got, right, limit in found
        if not abs(got - right) <= limit
    ]
