"""Refuse times and gaps that could mean two things, and name the option that decides."""

import re
from collections.abc import Callable

import numpy as np

from jts.data.calendar import DAY, Calendar
from jts.data.labels import Labels
from jts.data.layout import Flat
from jts.errors import InputError
from jts.reporting import counted

# Names the observations at some positions of a `Flat`, for a message.
Namer = Callable[[np.ndarray], str]

# A gap is taken for a typing error when it is this many times any other, and so many usual ones...
STRAY_GAP, STRAY_STEPS = 10, 30
# ...and either cuts off this few of the times, or is longer than all the rest twice over.
STRAY_SHARE = 0.01
# Sales exports have at least this share of rows absent, and hardly any zeros or returns.
ABSENT_SHARE, ZERO_SHARE, NEGATIVE_SHARE = 0.1, 0.005, 0.1
# Their values are counts down to this, or change by this share from one row to the next.
SMALL_COUNT, JUMP = 2, 0.2
SALES = re.compile(
    r"sales|sold|revenue|turnover|takings|units|qty|quantity|amount|orders|demand|umsatz|menge",
    re.IGNORECASE,
)


def refuse_stray_time(flat: Flat, ticks: np.ndarray, calendar: Calendar, name: Namer) -> None:
    """Refuse times far from all the others. `ticks` are the distinct times, in order."""
    if len(ticks) < 6:
        return
    gaps = np.diff(ticks).astype(float)
    few = max(2, int(STRAY_SHARE * len(ticks)))
    inner = gaps[few:-few] if len(gaps) > 2 * few + 1 else np.sort(gaps)[:-1]
    is_far = (gaps > STRAY_GAP * inner.max()) & (gaps > inner.sum() / 2)
    # Strays may lie on both sides.
    rest = np.partition(gaps, -2)[:-2]
    is_far |= (gaps > STRAY_GAP * rest.max()) & (gaps > 2 * rest.sum()) & (len(rest) > STRAY_GAP)
    far = np.flatnonzero(is_far & (gaps >= STRAY_STEPS * np.median(gaps)))
    if not len(far):
        return
    early = far[0] < len(gaps) / 2
    stray, neighbour = (ticks[far[0]], ticks[far[0] + 1])[:: 1 if early else -1]
    raise _far(calendar, stray, name(np.flatnonzero(flat.ticks == stray)), neighbour)


def refuse_far_rows(flat: Flat, calendar: Calendar, span: np.ndarray, name: Namer) -> None:
    """Refuse new rows that leave a year, or half the history, between it and them.

    `span` holds the history's first and last tick.
    """
    ticks = np.union1d(span, flat.ticks[(flat.ticks < span[0]) | (flat.ticks > span[1])])
    steps, sizes = calendar.steps_between(ticks[:-1], ticks[1:]), np.diff(ticks)
    outside = (ticks[:-1] < span[0]) | (ticks[1:] > span[1])
    year = 360 * DAY if calendar.dated else 1 if 1600 < span[1] < 2200 else np.inf
    half = max(calendar.steps_between(*span)[0] / 2, STRAY_STEPS)
    far = np.flatnonzero(outside & ((steps > half) | ((steps > STRAY_GAP) & (sizes >= year))))
    if len(far):
        early = ticks[far[0]] < span[0]
        stray, neighbour = ticks[far[0] : far[0] + 2][:: 1 if early else -1]
        raise _far(calendar, stray, name(np.flatnonzero(flat.ticks == stray)), neighbour)


def _far(calendar: Calendar, stray: int, where: str, neighbour: int) -> InputError:
    return InputError(
        f"{calendar.text(stray)} ({where}) lies far from the other times, which"
        f" {'begin' if stray < neighbour else 'end'} at {calendar.text(neighbour)}."
        " Correct it if it is mistyped, or pass --absent missing if the gap is real."
    )


def refuse_sales_export(
    flat: Flat, places: np.ndarray, lengths: np.ndarray, labels: Labels, calendar: Calendar
) -> None:
    """Where values look like sales and are never zero, an absent row may well be a zero.

    `places` are the entries' steps within their series, which have `lengths` steps.
    """
    sizes = np.bincount(flat.series, minlength=len(lengths))
    if not (absent := lengths - sizes).any():
        return
    known = flat.where(np.isfinite(flat.values))
    count = len(known.values)
    if not count or (known.values == 0).sum() > ZERO_SHARE * count:
        return
    if (known.values < 0).sum() > NEGATIVE_SHARE * count:
        return

    def totals(series: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(series, weights, len(lengths))

    whole = ((known.values >= 1) & (known.values % 1 == 0)).all()
    small = whole & (totals(known.series, known.values <= SMALL_COUNT) > 0)
    moves = abs(np.diff(known.values)) * (np.diff(known.series) == 0)
    jumpy = totals(known.series[1:], moves) >= JUMP * totals(known.series, abs(known.values))
    # One long gap is an outage. Days without a sale are scattered.
    gaps = totals(flat.series[1:], (np.diff(places) > 1) & (np.diff(flat.series) == 0))
    scattered = gaps > 0.03 * sizes
    named = bool(SALES.search(labels.value))
    like_sales = small | (scattered & (jumpy | named | _one_price(known, len(lengths))))
    if absent[like_sales].sum() <= max(2, ABSENT_SHARE * lengths[like_sales].sum()):
        like_sales = _skips_season(flat.series, places, lengths, absent, calendar)
    if like_sales.any():
        worst = int(np.argmax(absent * like_sales))
        whose = f" ({absent[worst]:,} of {labels.describe(worst)})" * (len(lengths) > 1)
        raise InputError(
            f"The values look like sales with no zeros, and {counted(absent.sum(), 'row')} are"
            f" absent{whose}. Pass --absent zero if nothing happened then, or --absent missing if"
            " the values are unknown."
        )


def _one_price(known: Flat, count: int) -> np.ndarray:
    """The series whose values are multiples of their least, as the takings at one price are."""
    least = np.full(count, np.inf)
    np.minimum.at(least, known.series[known.values > 0], known.values[known.values > 0])
    ratios = known.values / least[known.series]
    return np.bincount(known.series, abs(ratios - ratios.round()) > 1e-6, count) == 0


def _skips_season(
    series: np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
    absent: np.ndarray,
    calendar: Calendar,
) -> np.ndarray:
    """The series that seldom have a row at some point of a season, as a shop shut on Sundays."""
    skips = np.zeros(len(lengths), bool)
    for period in (period for period in calendar.seasons if isinstance(period, int)):
        rounds = lengths // period
        # Only where most rows are there does an empty weekday stand out.
        chosen = (rounds >= 4) & (absent >= rounds * 0.8) & (absent < lengths / 2)
        owners, mine = np.cumsum(chosen)[series] - 1, chosen[series]
        slots = owners[mine] * period + places[mine] % period
        rows = np.bincount(slots, minlength=chosen.sum() * period).reshape(-1, period)
        seldom = rows.min(axis=1) <= 0.2 * rounds[chosen]
        # By chance alone, it must be unlikely.
        chance = (absent / np.maximum(lengths, 1))[chosen] ** (rounds[chosen] - rows.min(axis=1))
        skips[chosen] |= seldom & (chance * period * len(lengths) < 0.01)
    return skips
