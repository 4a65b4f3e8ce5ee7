import datetime
import gzip
import itertools

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import jts

MONTHS = ["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"]
CLEAN = "month,shop,units\n" + "".join(
    f"{month},Zürich €,{value}\n"
    for month, value in zip(MONTHS, ["1234.5", "", "-7", "20000"], strict=True)
)
EXPECTED = jts.TimeSeries.from_array([1234.5, np.nan, -7, 20000], MONTHS, names=["Zürich €"])


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (path := tmp_path / name).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return jts.read(path, **options)

    return read


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "one key spaced": CLEAN.replace("Zürich €,-7", "Zürich € ,-7"),
    "one accent decomposed": CLEAN.replace("Zürich €,-7", "Zu\u0308rich €,-7"),
    "german": CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("20000", "20.000"),
    "french": CLEAN.replace(",", ";").replace("1234.5", "1\u202f234,5").replace("-7", "−7"),
    "no cents": CLEAN.replace(",", ";").replace("1234.5", "1234,50").replace("20000", "20000,-"),
    "accounts": CLEAN.replace("1234.5", '"$1,234.50"').replace("-7", "($7.00)"),
    "title": "Sales report\nRun on:,2024-05-02\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "excel hint": "sep=,\n" + CLEAN,
    "comments": "# a, b, c\n"
    + CLEAN.replace("2024-03", "# checked 2024\n2024-03")
    + "Source: us\n",
    "empty rows": CLEAN.replace("2024-03", "\n,,\n2024-03") + "\n\n",
    "repeated header": CLEAN.replace("2024-02", "month,shop,units\n2024-02"),
    "total": CLEAN + "Total,,21227.5\n",
    "bare total": CLEAN + ",,21227.5\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "short row": CLEAN.replace("€,\n", "€\n"),
    "saved index": "".join(
        f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())
    ),
    "periods as columns": "shop,Jan 2024,Feb 2024,Mar 2024,Apr 2024,Total\n"
    "Zürich €,1234.5,,-7,20000,1\nTotal,1,1,1,1,1\n",
    **{
        f"missing {mark}": CLEAN.replace("€,\n", f"€,{mark}\n")
        for mark in ("NA", "n/a", "#N/A", ".", "..", "-", "NULL", ":")
    },
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_files_as_people_save_them_give_the_same_series(read, content):
    assert read(content).equals(EXPECTED)


@pytest.mark.parametrize(
    ("labels", "first", "step"),
    [
        ("1998 Q4|1999 Q1|1999 Q2", "1998-10-01", "1 quarter"),
        ("Q4 1998|Q1 1999|Q2 1999", "1998-10-01", "1 quarter"),
        ("1992 W52|1992 W53|1993 W01", "1992-12-21", "1 week"),
        ("2019M12|2020M01|2020M02", "2019-12-01", "1 month"),
        ("Dec 2019|Jan 2020|February 2020", "2019-12-01", "1 month"),
        ("Dec-49|Jan-50|Feb-50", "1949-12-01", "1 month"),
        ("201912|202001|202002", "2019-12-01", "1 month"),
        ("2019123123|2020010100", "2019-12-31 23:00", "1 hour"),
        ("23/01/30|23/01/31|23/02/01", "2023-01-30", "1 day"),
        ("20191231|20200101|20200102", "2019-12-31", "1 day"),
        ("01/12/2019|01/01/2020|01/02/2020", "2019-12-01", "1 month"),
        ("12/01/2019|01/01/2020|02/01/2020", "2019-12-01", "1 month"),
        ("12.1.20|13.1.20|14.1.20", "2020-01-12", "1 day"),
        ('"Mon, Jan 6th, 2020"|"Tue, Jan 7th, 2020"|"Wed, Jan 8th, 2020"', "2020-01-06", "1 day"),
        ("1/13/2020 11:00 AM|1/13/2020 12:00 PM|1/13/2020 1:00 PM", "2020-01-13 11:00", "1 hour"),
        ("2020-01-13 23:00|2020-01-13 24:00|2020-01-14 01:00", "2020-01-13 23:00", "1 hour"),
        (
            "2020-01-13T10:00Z|2020-01-13T10:15Z|2020-01-13T10:30Z",
            "2020-01-13 10:00Z",
            "15 minutes",
        ),
        ("2020-01-13T10:00+05:30|2020-01-13T11:00+05:30", "2020-01-13 10:00+05:30", "1 hour"),
        ("2024-03-31 01:00+01:00|2024-03-31 03:00+02:00", "2024-03-31 01:00+01:00", "1 hour"),
    ],
)
def test_spellings_of_time(read, labels, first, step):
    series = read("when,y\n" + "".join(f"{label},1.5\n" for label in labels.split("|")))
    assert (series.span[0], str(series.step), len(series)) == (
        pd.Timestamp(first),
        step,
        labels.count("|") + 1,
    )


@pytest.mark.parametrize(
    ("content", "options", "times"),
    [
        (
            "t,y\n1700000000,1\n1700000060,2\n",
            {"time_unit": "s"},
            ["2023-11-14 22:13:20", "2023-11-14 22:14:20"],
        ),
        (
            "t,y\n1700000000001,1\n1700000000002,2\n",
            {"time_unit": "ms"},
            ["2023-11-14 22:13:20.001", "2023-11-14 22:13:20.002"],
        ),
        (
            "t,y\n45301.25,1\n45301.2916666667,2\n",
            {"time_unit": "excel"},
            ["2024-01-10 06:00", "2024-01-10 07:00"],
        ),
        ("quarter,y\n2019.4,1\n2020.1,2\n", {}, ["2019-10-01", "2020-01-01"]),
        ("week,y\n202053,1\n202101,2\n", {}, ["2020-12-28", "2021-01-04"]),
        ("a,b,y\n2019,12,1\n2020,1,2\n", {"time": "a,b"}, ["2019-12-01", "2020-01-01"]),
        ("month,year,y\nDec,2019,1\nJan,2020,2\n", {}, ["2019-12-01", "2020-01-01"]),
        ("year,quarter,y\n2019,4,1\n2020,1,2\n", {}, ["2019-10-01", "2020-01-01"]),
        ("year,week,y\n2020,53,1\n2021,1,2\n", {}, ["2020-12-28", "2021-01-04"]),
        ("year,month,day,y\n2020,2,29,1\n2020,3,1,2\n", {}, ["2020-02-29", "2020-03-01"]),
        (
            "date,hour,y\n2020-02-29,23,1\n2020-03-01,0,2\n",
            {},
            ["2020-02-29 23:00", "2020-03-01 00:00"],
        ),
        ("d,y\n01/02/2020,1\n01/03/2020,2\n", {"date_order": "dmy"}, ["2020-02-01", "2020-03-01"]),
        ("Year,Q1,Q2,Q3,Q4,Annual\n2019,,,,1,1\n2020,2,,,,2\n", {}, ["2019-10-01", "2020-01-01"]),
        ("2020-01,1\n2020-02,2\n", {}, ["2020-01-01", "2020-02-01"]),
    ],
)
def test_time_from_numbers_or_several_columns(read, content, options, times):
    assert list(read(content, **options).to_dict().values()) == [
        dict(zip(pd.to_datetime(times), [1, 2], strict=True))
    ]


@pytest.mark.parametrize("ending", ["", "Total,,1\n"], ids=["clean", "with a total"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_large_file_gives_the_same_as_its_frame(read, encoding, ending):
    shops = [f"shop {number}" for number in range(598)] + ["=NA", "Zürich €"]
    frame = pd.DataFrame(
        {
            "day": np.tile(pd.date_range("2024-01-01", periods=100), 600),
            "shop": np.repeat(shops, 100),
        }
    )
    frame["units"] = np.where(np.arange(60_000) == 777, np.nan, np.arange(60_000) / 4)
    text = "Title\n" + frame.to_csv(index=False).replace("=NA", "'=NA") + ending
    assert read(text.encode(encoding)).equals(jts.TimeSeries.from_frame(frame))


@pytest.mark.parametrize("first", ["Datum", ""])
def test_series_may_be_named_by_numbers(read, first):
    assert read(f"{first},101,102\n2024-01,1,2\n2024-02,3,4\n").names == ("101", "102")


def test_keys_that_begin_like_months_are_not_times(read):
    assert read("d,shop,y\n2024-01,Market 12,1\n2024-01,Junction 30,2\n").shape == (2, 1)


def test_local_quarter_hours_with_their_end_times(read):
    times = pd.date_range("2024-10-20", periods=1000, freq="15min", tz="Europe/Berlin")
    written = times.strftime("%d.%m.%Y %H:%M")
    rows = (
        f"{start};{end};1,5;{i}\n" for i, (start, end) in enumerate(itertools.pairwise(written))
    )
    content = "von;bis;a;b\n" + "".join(rows)
    assert read(content, time="von", timezone="Europe/Berlin").times.tolist() == times[:-1].tolist()
    with pytest.raises(jts.InputError, match="daylight saving"):
        read(content, time="von")


def test_named_keys_of_a_large_file_stay_as_typed(read):
    rows = (f"{t},a,{size},1.5\n" for size in ("1.50", "2.10") for t in range(1, 60_001))
    series = read("t,shop,size,y\n" + "".join(rows), keys="shop, size")
    assert series.names == (("a", "1.50"), ("a", "2.10"))


def test_years_as_columns_span_first_to_last_value(read):
    series = read('"Source","Bank"\n\ncountry,2000,2001,2002,2003,\nA,,1,,3,\nB,,,,,\nC,5,6,7,8,\n')
    assert series.lengths.tolist() == [3, 0, 4]
    assert series["A"].span == (2001, 2003)


def test_years_with_footnotes_and_fiscal_years(read):
    assert read("land,2020,2021,2022 (p),2023*\nA,1,2,3,4\n").span == (2020, 2023)
    assert read("year,y\n2001-02,1\n2002-03,2\n2003-04,3\n").span == (2001, 2003)


def test_a_workbooks_numbers_and_times_of_day_are_taken_as_stored(tmp_path):
    book, day = openpyxl.Workbook(), datetime.datetime(2024, 1, 1)
    book.active.append(["date", "time", "y"])
    for hour, value in enumerate([1.234, 2.345, "3,5"]):
        book.active.append([day, datetime.time(hour), value])
    book.save(path := tmp_path / "hours.xlsx")
    series = jts.read(path)
    assert (str(series.step), series.values.tolist()) == ("1 hour", [[1.234, 2.345, 3.5]])


def test_a_total_shows_that_commas_mark_thousands(read, notes):
    series = read('day,views\n2024-01-01,"600,130"\n2024-01-02,"400,070"\n,"1,000,200"\n')
    assert series.values.tolist() == [[600130, 400070]]
    assert "Left out line 4: a total" in notes()


def test_every_guess_and_row_left_out_is_reported(read, notes):
    read("Title\nday;units\n13.01.2024;1,5\n\n14.01.2024;2\nSource: us\n")
    for words in (
        "semicolons",
        "line 1, above",
        "day first",
        "line 4: empty",
        "line 6: no data",
        "decimal comma",
        "Time: day",
    ):
        assert words in notes()


def test_a_workbook_with_a_title_dates_and_sheets(tmp_path):
    book = openpyxl.Workbook()
    rows = zip(pd.to_datetime(MONTHS), ["Zürich €"] * 4, [1234.5, None, -7, "20000"], strict=True)
    for row in [["Sales"], [], ["month", "shop", "units"], *rows]:
        book.active.append(row)
    book.create_sheet("Notes").append(["Made by us"])
    book.save(path := tmp_path / "sales.xlsx")
    assert jts.read(path).equals(EXPECTED)
    book.copy_worksheet(book.active)
    book.save(path)
    with pytest.raises(jts.InputError, match="--sheet"):
        jts.read(path)
    assert jts.read(path, sheet="Sheet Copy").equals(EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("d,y\n01/02/2020,1\n01/03/2020,2\n01/04/2020,3\n", "--date-order"),
        ("d,y\n01/02/2020,1\n05/03/2020,2\n07/09/2020,3\n", "--date-order"),
        ("d;y\n2020-01;1.234\n2020-02;2.345\n", "--decimal"),
        ('d,y\n2020-01,"1,234"\n2020-02,"2,345"\n', "--decimal"),
        (CLEAN.replace("-7", "seven"), r"'seven' in units \(line 4\)"),
        (CLEAN.replace("20000", "20,000"), "Line 5 has 4 cells"),
        (CLEAN.replace("2024-03-01", "2024-13-01"), r"'2024-13-01' in month \(line 4\)"),
        (CLEAN.replace("2024-03-01", ""), r"no time in month \(line 4\)"),
        (CLEAN.replace("Zürich €,-7", '"Zürich €,-7'), "quote"),
        ("d,y\n2019,1\n2019 Q1,1\n2019 Q2,2\n", "years and quarters share one column"),
        ("d,y\n2024-10-27 01:00,1\n2024-10-27 02:00,2\n2024-10-27 02:00,3\n", "daylight saving"),
        (
            "from,to,y\n2024-01-01,2024-01-02,1\n2024-01-02,2024-01-03,2\n",
            "from and to all hold times",
        ),
        ("d,y,y\n2024-01,1,2\n2024-02,1,2\n", "More than one column is named y"),
        (
            CLEAN + "\nmonth,price\n" + "".join(f"2025-0{m},1\n" for m in range(1, 9)),
            "second table",
        ),
        ("month,y\n43101,1\n43132,2\n", "--time-unit excel"),
        (
            CLEAN.replace("Zürich €,-7", "ZÜRICH €,-7"),
            r"ZÜRICH € \(line 4\) looks like",
        ),
        ("d,y\n" + "".join(f"Jan {day:02},1\n" for day in range(1, 20)), "seem to be days"),
        (
            "d,y\n" + "".join(f"{y}-{q},1\n" for y in (2020, 2021) for q in "1234"),
            "may be quarters",
        ),
        ("t,y\n" + "".join(f"{y}{m:02},1\n" for y in (23, 24) for m in range(1, 13)), "in short"),
        ("Year,Q2,Q3,Q4,Q1\n2020,1,2,3,4\n2021,5,6,7,8\n", "begin at Q2"),
        ("area,item,2020,2021,2022\nN,a,1,2,3\n,b,1,2,3\nS,a,1,2,3\n,c,1,2,3\n", "been merged"),
        (
            "d,status,y\n2024-01,final,1\n2024-02,final,2\n2024-03,early,3\n",
            "status covers its own",
        ),
        ("d,y\n2024-01,1.2k\n2024-02,3k\n", "y has '1.2k'"),
        (CLEAN.replace("-7", "7 bn"), "'7 bn' in units"),
        ("month,units\n", "no rows"),
        ("", "time column"),
        (bytes(range(256)), "data.csv"),
    ],
)
def test_unclear_files_get_a_message_that_names_the_cause(read, content, message):
    with pytest.raises(jts.InputError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_damaged_file_is_named(read, name):
    with pytest.raises(jts.InputError, match=f"{name}: It cannot be read"):
        read(CLEAN, name)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_too_many_rows_are_refused_before_they_are_parsed(suffix, tmp_path, monkeypatch):
    jts.write(pd.DataFrame({"time": range(200), "value": 1.5}), path := tmp_path / f"a{suffix}")
    monkeypatch.setattr("jts.data.layout.MAX_CELLS", 100)
    with pytest.raises(jts.InputError, match="rows are more than the limit of 100"):
        jts.read(path)


def test_a_frame_is_sent_to_from_frame():
    with pytest.raises(jts.InputError, match="from_frame"):
        jts.read(pd.DataFrame({"y": [1.0]}))


def test_a_year_first_is_not_taken_for_a_day(read):
    content = "date,v\n" + "".join(f"24-03-{day:02},1.5\n" for day in range(1, 32))
    with pytest.raises(jts.InputError, match="--date-order ymd"):
        read(content)
    assert str(read(content, date_order="ymd").step) == "1 day"
    assert str(read(content + "24-04-01,1.5\n").step) == "1 day"


def test_flags_after_numbers_are_read_and_reported(read, notes):
    series = read("geo\t2020 \t2021 \t2022 \t2023 \nAT\t1950 \t: c\t1955 p\t1960.5 (e)\n")
    np.testing.assert_array_equal(series.values, [[1950, np.nan, 1955, 1960.5]])
    assert "flags after 2 values" in notes()


def test_keys_of_a_large_file_stay_as_typed_though_they_are_not_named(read):
    rows = (f"{t},{size},1.5\n" for size in ("1.1", "1.10") for t in range(1, 60_001))
    assert read("t,sku,y\n" + "".join(rows)).names == ("1.1", "1.10")


def test_a_compressed_file_is_read(read):
    assert read(gzip.compress(CLEAN.encode()), "data.csv.gz").equals(EXPECTED)
    with pytest.raises(jts.InputError, match="cannot be read"):
        read(gzip.compress(CLEAN.encode())[:-20], "data.csv.gz")


def test_a_folder_of_parquet_files_keeps_its_partitions_as_typed(tmp_path):
    for store, year in itertools.product(["007", "7"], [2023, 2024]):
        (folder := tmp_path / f"store={store}" / f"year={year}").mkdir(parents=True)
        months = pd.date_range(str(year), periods=12, freq="MS")
        pd.DataFrame({"ds": months, "y": 1.5}).to_parquet(folder / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    series = jts.read(tmp_path)
    assert (series.names, len(series)) == (("007", "7"), 24)


def test_long_ids_beside_a_null_keep_their_digits(tmp_path):
    table = pa.table({"id": [2**62 + 1, 2**62 + 2, None], "t": [1, 1, 1], "y": [1.0, 2.0, 3.0]})
    pyarrow.parquet.write_table(table, path := tmp_path / "ids.parquet")
    assert jts.read(path, total="").names == ("", str(2**62 + 1), str(2**62 + 2))


def sheet_of(values, path, form="General"):
    book = openpyxl.Workbook()
    for row in [("month", "y"), *zip(pd.to_datetime(MONTHS), values, strict=True)]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).number_format = form
    book.active.append(["Total", "=SUM(B2:B5)"])
    book.save(path)
    return path


def test_formulas_with_no_saved_value_are_refused(tmp_path):
    with pytest.raises(jts.InputError, match="formulas in B4 and B5 have no saved value"):
        jts.read(sheet_of([1, None, "=B2*2", "=B4*2"], tmp_path / "a.xlsx"))


def test_a_percentage_counts_as_it_is_shown(tmp_path):
    series = jts.read(sheet_of([0.05, 0.07, "5%", 1], tmp_path / "a.xlsx", "0%"))
    assert series.values.tolist() == [[5, 7, 5, 100]]
    assert jts.read(sheet_of([5, 7, 5, 1], tmp_path / "b.xlsx", '0"%"')).values.max() == 7
