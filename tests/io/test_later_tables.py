"""New rows and future values get the history's checks, and are read with its choices."""

import dataclasses
import itertools
import json

import numpy as np
import pandas as pd
import pytest

import jts
from jts import TimeSeries
from jts.data import merging
from jts.hierarchy import histories
from jts.io import sources

MONTHS = pd.date_range("2021-01", periods=36, freq="MS")
SHOPS = pd.DataFrame({"shop": ["North", "007"]}).merge(pd.DataFrame({"month": MONTHS}), "cross")
SHOPS["sales"] = 100.5 + np.arange(72) % 5
SERIES = TimeSeries.from_frame(SHOPS)


def rows(*shops, month="2024-01-01", sales=101.5):
    return pd.DataFrame({"shop": shops, "month": month, "sales": sales})


@pytest.fixture
def update(tmp_path):
    def update(first, later, **options):
        for name, text in (("first.csv", first), ("later.csv", later)):
            (tmp_path / name).write_text(text, encoding="utf-8")
        series = jts.read(tmp_path / "first.csv", **options)
        return merging.taken_in(series, sources.table_like(series, [], tmp_path / "later.csv"), {})

    return update


def test_a_total_among_the_new_rows_is_refused_as_in_a_first_read():
    series = merging.taken_in(SERIES, rows("North", "007", "Total", sales=[101, 100, 201]), {})
    hierarchy = jts.Hierarchy.from_keys(series, "shop")
    leaves, labels = hierarchy.leaves(series, None)
    with pytest.raises(jts.InputError, match="shop=Total is the sum of other series"):
        histories.require_no_totals(hierarchy, leaves.terms, labels, "")


@pytest.mark.parametrize("shops", [("north", "007"), ("North", "7"), (7,), ("North.",)])
@pytest.mark.parametrize("as_series", [False, True])
def test_a_key_that_is_like_a_known_one_asks(shops, as_series):
    new = rows(*shops)
    new = TimeSeries.from_frame(new, keys="shop") if as_series else new
    with pytest.raises(jts.InputError, match=r"is new, but may mean shop=(North|007).*--new-keys"):
        merging.taken_in(SERIES, new, {})
    assert merging.taken_in(SERIES, new, {"new_keys": "match"}).shape == (2, 37)
    assert merging.taken_in(SERIES, new, {"new_keys": "add"}).shape == (3, 37)


def test_keys_that_are_alike_but_share_a_time_are_distinct():
    assert merging.taken_in(SERIES, rows("007", "7", "South"), {}).shape == (4, 37)


def test_a_column_that_never_changed_forks_no_series():
    history, new = SHOPS[:36].drop(columns="shop"), rows("a").drop(columns="shop")
    series = TimeSeries.from_frame(history.assign(status="final"))
    assert merging.taken_in(series, new.assign(status="provisional"), {}).shape == (1, 37)
    series = TimeSeries.from_frame(history.assign(kind="final"))
    with pytest.raises(jts.InputError, match="kind=provisional is new, but may mean kind=final"):
        merging.taken_in(series, new.assign(kind="provisional"), {})


@pytest.mark.parametrize("month", ["2042-01-01", "2025-01-01", "2004-01-01"])
def test_a_mistyped_year_asks(month):
    with pytest.raises(jts.InputError, match=rf"{month} \(row 0\) lies far.*--absent missing"):
        merging.taken_in(SERIES, rows("North", month=month), {})
    series = merging.taken_in(SERIES, rows("North", month=month), {"absent": "missing"})
    assert series["North"].dropna().shape == (1, 37)


def test_the_decimal_mark_and_the_date_order_are_remembered(update):
    german = "Monat;Umsatz\n2023-11;1234,75\n2023-12;1235,85\n"
    assert update(german, "Monat;Umsatz\n2024-01;1.250\n").values[0, -1] == 1250
    # What is clear by itself needs no memory.
    assert update(german, "Monat,Umsatz\n2024-01,1250.5\n").values[0, -1] == 1250.5
    series = TimeSeries.from_frame({"day": ["28/02/2024", "29/02/2024"], "y": ["1,5", "1.200,5"]})
    later = merging.taken_in(series, {"day": ["01/03/2024"], "y": ["1.250"]}, {})
    assert later[-1] == (pd.Timestamp("2024-03-01"), 1250)


def test_what_absent_rows_mean_is_remembered_or_asked():
    days = pd.date_range("2024-01-01", periods=40)
    frame = pd.DataFrame({"day": days, "units": 1.0 + np.arange(40) % 2})
    series = TimeSeries.from_frame(frame[:20], absent="zero")
    assert merging.taken_in(series, frame[22:23], {}).values[0, -3:].tolist() == [0, 0, 1]
    with pytest.raises(jts.InputError, match="--absent zero"):
        merging.taken_in(TimeSeries.from_frame(frame[:20]), frame[20::3], {})


def test_the_choices_survive_json():
    log = pd.DataFrame({"at": pd.date_range("2024", periods=900, freq="97min"), "k": "a", "y": 1.0})
    series = TimeSeries.from_frame(log[:500], step="W-SAT", duplicates="sum")

    def tuples(value):
        return tuple(map(tuples, value)) if isinstance(value, list) else value

    fields = json.loads(json.dumps(dataclasses.asdict(series.labels)))
    labels = type(series.labels)(**{name: tuples(value) for name, value in fields.items()})
    assert (labels, labels.reading) == (series.labels, series.labels.reading)


def test_a_future_that_names_its_key_differently_asks():
    future = pd.DataFrame({"store": "North", "month": ["2024-01"], "PRICE": 2.5})
    with pytest.raises(jts.InputError, match="no column shop, but store holds its values"):
        merging.regressors(SERIES, future, ["price"])
    (price,) = merging.regressors(SERIES, future.drop(columns="store"), ["price"])
    assert (price.names, price.values.tolist()) == (("price",), [[2.5]])
    numbered = TimeSeries.from_frame(SHOPS.assign(shop=np.repeat([1, 2], 36)))
    with pytest.raises(jts.InputError, match="Rename store to shop"):
        merging.regressors(numbered, future.assign(store=1), ["price"])
    assert len(merging.regressors(numbered, future.assign(store=1), ["price", "store"])) == 2


@pytest.mark.parametrize(
    ("future", "message"),
    [
        (rows("north"), "may mean shop=North"),
        (rows("North", month="2042-01"), "lies far"),
        (rows("North", "North"), "2 rows for shop=North"),
    ],
)
def test_a_future_gets_the_historys_checks(future, message):
    with pytest.raises(jts.InputError, match=message):
        merging.regressors(SERIES, future.rename(columns={"sales": "price"}), ["price"])


def test_the_table_is_described_once_whatever_follows_it(notes):
    series = TimeSeries.from_frame(SHOPS)
    merging.regressors(series, SHOPS.assign(price=1.5, deal=0), ["price", "deal"])
    merging.taken_in(series, rows("North", month="2023-12-01", sales=7.0), {})
    assert notes().count("2 series. Time") == 1 and "Revised 1 past value:" in notes()


def spelled(form, freq, start="2019-08-13"):
    times = pd.date_range(start, periods=30, freq=freq)
    return [form(time) if callable(form) else time.strftime(form) for time in times]


TIMES = {
    **{
        form: (spelled(form, "D"), {})
        for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y%m%d", "%a %d %b %Y")
    },
    "year first": (spelled("%y-%m-%d", "D"), {"date_order": "ymd"}),
    **{form: (spelled(form, "MS"), {}) for form in ("%Y-%m", "%b-%y", "%YM%m", "%Y%m", "%Y|%m")},
    "month ends": (spelled("%d/%m/%Y", "ME"), {}),
    "half months": (spelled("%m/%d/%Y", "SME"), {}),
    "quarters": (spelled(lambda time: f"{time.year} Q{time.quarter}", "QS"), {}),
    "weeks": (spelled("%G W%V", "W-MON", "2020-09-01"), {}),
    "business days": (spelled("%d.%m.%Y", "B"), {}),
    "hours": (spelled("%m/%d/%y %I:%M %p", "h"), {}),
    "offsets": (spelled("%Y-%m-%dT%H:%M+05:30", "15min"), {}),
    "a zone": (spelled("%d.%m.%Y %H:%M", "D", "2019-10-14"), {"timezone": "Europe/Berlin"}),
    "unix": ([str(1_700_000_000 + 60 * step) for step in range(30)], {"time_unit": "s"}),
    "excel": ([str(45_000 + step) for step in range(30)], {"time_unit": "excel"}),
    "years": ([str(1990 + step) for step in range(30)], {}),
    "fiscal years": ([f"{1982 + step}/{(83 + step) % 100:02}" for step in range(30)], {}),
}
NUMBERS = {
    "plain": str,
    "english": lambda value: f"{value:,.2f}".removesuffix(".00"),
    "german": lambda value: f"{value:,.2f}".removesuffix(".00").translate({44: 46, 46: 44}),
    "money": lambda value: f"${value:,.2f}",
    "flagged": lambda value: f"{value} p",
}


ACROSS = ["%Y-%m-%d", "%d/%m/%Y", "%b-%y", "quarters", "weeks", "years"]
LAYOUTS = [
    *zip(TIMES, itertools.cycle(["long", "wide"])),
    *((name, "periods") for name in ACROSS),
]


@pytest.mark.parametrize(("name", "layout"), LAYOUTS)
def test_two_parts_give_the_same_series_as_the_whole(name, layout, update):
    rng = np.random.default_rng([list(TIMES).index(name), len(layout)])
    (times, options), number = TIMES[name], NUMBERS[rng.choice(list(NUMBERS))]
    values = rng.integers(1000, 9000, (2, 30)) + 0.25 * (np.arange(30) < 10)
    cells = {key: list(map(number, row)) for key, row in zip(["007", "Köln"], values, strict=True)}

    def text(part):
        steps, time = range(30)[part], "year|month" if "|" in times[0] else "time"
        lines = {
            "long": [f"shop|{time}|y"]
            + [f"{key}|{times[t]}|{row[t]}" for t in steps for key, row in cells.items()],
            "wide": [f"{time}|a|b"]
            + ["|".join([times[t], *(row[t] for row in cells.values())]) for t in steps],
            "periods": ["|".join(["shop", *times[part]])]
            + ["|".join([key, *row[part]]) for key, row in cells.items()],
        }[layout]
        return "\n".join(lines).replace("|", ";") + "\n"

    whole = update(text(slice(None)), text(slice(29, None)), **options)
    np.testing.assert_array_equal(whole.values, values)
    for cut in (int(rng.integers(20, 28)), 29):
        assert update(text(slice(cut)), text(slice(cut, None)), **options).equals(whole)
