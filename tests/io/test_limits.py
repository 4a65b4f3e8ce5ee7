"""Small files that span much space get a result or a refusal, in little time and memory."""

import gzip
import json
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's peak memory")
SECONDS, BYTES = 10, 2 * 2**30
SCRIPT = """
import json, pathlib, re, resource, sys, time
import jts
from jts.data import merging
jts.read
resource.setrlimit(resource.RLIMIT_DATA, (6 * 2**30,) * 2)
found = {}
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # forget the peak
    started = time.process_time()
    try:
        result = repr(jts.read(path, absent="missing" if "real" in path.name else None))
    except jts.InputError as error:
        result = str(error)
    peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    found[path.name] = result, time.process_time() - started, 1024 * int(peak)
print(json.dumps(found))
"""


def workbook(path, cells):
    book = openpyxl.Workbook()
    book.active.append(["month", "v"])
    for number, month in enumerate(pd.date_range("2021-01", periods=36, freq="MS")):
        book.active.append([month, 100.5 + number])
    for row, column in cells:
        book.active.cell(row, column, "x")
    book.save(path)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    workbook(folder / "far_cell.xlsx", [(2**20, 2**14)])
    workbook(folder / "diagonal.xlsx", [(40 + step, 3 + step) for step in range(16_000)])
    hours = [pd.date_range(year, periods=n, freq="h") for year, n in (("2024", 500), ("2204", 6))]
    for name in ("stray_six.csv", "stray_six_real.csv"):
        pd.DataFrame({"t": hours[0].append(hours[1]), "v": 9.5}).to_csv(folder / name, index=False)
    rows = (f"s{key},{t},9.5\n" for key in range(200) for t in (1, 2, 3, 10**6))
    (folder / "cells_under.csv").write_text("k,t,v\n" + "".join(rows))
    lengths = np.array([50_000] + [10] * 2000)
    times = np.concatenate([np.arange(50_000 - length, 50_000) for length in lengths])
    ragged = pd.DataFrame({"id": np.repeat(np.arange(2001), lengths), "t": times, "v": 9.5})
    ragged.to_parquet(folder / "ragged.parquet")
    (folder / "packed.csv.gz").write_bytes(gzip.compress(b"1,1\n" * 2**22, 6) * 200)
    command = [sys.executable, "-c", SCRIPT, folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("far_cell.xlsx", "1 series, 2021-01-01 to 2023-12-01"),
        ("diagonal.xlsx", "more than the limit"),
        ("stray_six.csv", "2204-01-01 (line 502) lies far"),
        ("stray_six_real.csv", "the limit is 1,000 steps for each row"),
        ("cells_under.csv", "the limit is 1,000 steps for each row"),
        ("ragged.parquet", "2,001 series"),
        ("packed.csv.gz", "more than the limit"),
    ],
)
def test_a_result_or_a_refusal_comes_soon(found, name, words):
    result, seconds, peak = found[name]
    assert words in result and seconds < SECONDS and peak < BYTES
