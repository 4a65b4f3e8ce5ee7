"""What is written reads back the same, and a failure loses nothing."""

import csv
import errno
import gc
import multiprocessing
import os
import pathlib
import subprocess
import sys

import jax
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import jts
from jts import errors
from jts.io import caching, configs, outputs, results, writing

POSIX = pytest.mark.skipif(os.name == "nt", reason="it has no modes, and does not fork")
PIECES = [
    *"=+-@'\",;|#\\\r\n\t\x1b\x00\ufffe %",
    "007",
    "1.10",
    "NA",
    "é",
    "Total",
    "_x000D_",
    "2024-01",
]
CALENDARS = [
    pd.date_range("2020-01-31", periods=12, freq="ME"),
    pd.date_range("1899-12-25", periods=12),
    pd.date_range("1850", periods=12, freq="YS"),
    pd.date_range("2024-10-26 20:00", periods=12, freq="h", tz="Europe/Berlin"),
    pd.date_range("2024-01-01", periods=12, freq="1500us"),
    pd.date_range("2024-01-15", periods=12, freq="SME"),
    pd.date_range("2024-01-03", periods=12, freq="B"),
    pd.Index(np.arange(-3, 57, 5)),
]


@pytest.mark.parametrize("suffix", writing.TABLE_FORMATS)
@pytest.mark.parametrize("seed", range(24))
def test_any_series_that_are_written_read_back_the_same(seed, suffix, tmp_path):
    rng, times = np.random.default_rng(seed), CALENDARS[seed % len(CALENDARS)]
    # Spaces around a key are no part of it.
    words = {
        "".join(PIECES[i] for i in rng.integers(len(PIECES), size=3)).strip() for _ in range(5)
    }
    names = sorted(words - {""})[: 1 + seed % 5]
    values = rng.normal(size=(len(names), 12)) * 10.0 ** rng.integers(-12, 18)
    values = np.where(rng.random(values.shape) < 0.1, np.nan, values.round(3 if seed % 2 else 30))
    series = jts.TimeSeries.from_array(values, times, names=names)
    jts.write(series, path := tmp_path / f"series{suffix}")
    back = jts.read(path, timezone=series.timezone)
    assert back.equals(series) and back.step == series.step


def test_a_long_table_is_written_in_parts_that_look_alike(tmp_path, monkeypatch):
    frame = pd.DataFrame({"t": pd.date_range("2024", periods=3, freq="12h"), "y": [1.5, None, 2]})
    monkeypatch.setattr(writing, "PART_ROWS", 2)
    jts.write(frame, path := tmp_path / "out.csv")
    assert path.read_text() == frame.to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize("suffix", writing.TABLE_FORMATS)
def test_a_hierarchys_nodes_read_back_the_same(suffix, tmp_path):
    leaves = jts.TimeSeries.from_array([[1.5, 2], [3, 4]], names=["=a", "b"])
    nodes = jts.Hierarchy.from_keys(leaves, "series").aggregate(leaves)
    jts.write(nodes, path := tmp_path / f"nodes{suffix}")
    assert jts.read(path, total="").equals(nodes)


def test_a_carriage_return_splits_no_row(tmp_path):
    frame = pd.DataFrame({"key": ["a\r=1+1", "b;=2"], "y": [1.5, 2.5]})
    jts.write(frame, path := tmp_path / "out.csv")
    for separator in ",;":
        with path.open(newline="") as file:
            rows = list(csv.reader(file, delimiter=separator))
        assert len(rows) == 3 and not any(cell.startswith("=") for row in rows for cell in row)


def test_what_excel_would_change_is_text_or_refused(tmp_path):
    frame = pd.DataFrame({"id": [2**62 + 1], "day": pd.to_datetime(["1850-01-01"]), "n": [7]})
    jts.write(pl.from_pandas(frame), path := tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(path).active[2]
    assert [cell.value for cell in cells] == [str(2**62 + 1), "1850-01-01 00:00:00", 7]
    for table, words in (
        (pd.DataFrame(np.ones((1, 16_385))), "16,384 columns"),
        (pd.DataFrame({"key": ["a" * 40_000]}), "32,767 characters"),
    ):
        with pytest.raises(jts.InputError, match=words):
            jts.write(table, tmp_path / "large.xlsx")
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupt_within_the_garbage_collector_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.csv").write_text("earlier")

    def interrupt(*_):
        gc.callbacks.remove(interrupt)
        raise KeyboardInterrupt

    def write(draft):
        gc.callbacks.append(interrupt)
        gc.collect(0)
        draft.write_text("later")

    with pytest.raises(KeyboardInterrupt):
        outputs.deliver(None, {"summary": path}, summary=write)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "earlier")]


def test_a_full_disk_names_the_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writing, "write_text", full)
    files = {"summary": tmp_path / "a.csv", "out": tmp_path / "b.csv"}
    with pytest.raises(OSError, match="No space") as caught:
        outputs.deliver(pd.DataFrame({"a": [1]}), files, summary=lambda path: None)
    assert (caught.value.filename, list(tmp_path.iterdir())) == (str(files["out"]), [])


@POSIX
@pytest.mark.parametrize("mode", [0o664, 0o600])
def test_a_replaced_file_keeps_its_mode(mode, tmp_path):
    (path := tmp_path / "out.csv").touch()
    path.chmod(mode)
    outputs.deliver(pd.DataFrame({"a": [1]}), {"out": path})
    assert (path.stat().st_mode & 0o777, path.read_text()) == (mode, "a\n1\n")


def test_results_go_into_an_empty_folder_as_windows_allows(tmp_path, monkeypatch):
    def as_on_windows(source, target, move=os.rename):
        if pathlib.Path(target).is_dir():
            raise PermissionError(errno.EACCES, "Access is denied")
        move(source, target)

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, as_on_windows)
    (folder := tmp_path / "out").mkdir()
    with results.collecting(folder, configs.Config(job="a"), "cpu") as found:
        (found.folder / "a.txt").write_text("kept")
    assert (list(tmp_path.iterdir()), (folder / "a.txt").read_text()) == ([folder], "kept")


def test_results_that_cannot_take_their_name_are_kept(tmp_path):
    collecting = results.collecting(folder := tmp_path / "out", configs.Config(job="a"), "cpu")
    with pytest.raises(jts.InputError, match="kept in"), collecting as found:
        (folder / "other").mkdir(parents=True)
    assert (found.folder / "run.json").exists()


@POSIX
def test_the_compile_cache_heals_and_is_used_only_if_private(tmp_path):
    script = """
import os, pathlib, jax
from jts.io import caching
folder = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
caching.cache_compilation()
def run():
    jax.clear_caches()
    jax.jit(lambda x: x + 1)(1.0)
    return {entry: entry.stat().st_size for entry in folder.iterdir()}
whole = run()
for entry in whole:
    entry.write_bytes(entry.read_bytes()[:50])
assert whole and run().keys() == whole.keys() and min(run().values()) > 50
folder.chmod(0o777)
caching.cache_compilation()
assert jax.config.values["jax_compilation_cache_dir"] is None
"""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert "Others can write" in done.stderr and "Error reading" not in done.stderr


def test_the_compile_cache_loses_its_least_used_entries(tmp_path):
    for age, name in enumerate(["new-cache", "middle-cache", "old-cache", "other"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (1000 - age, 0))
    caching.prune(tmp_path, 250)
    assert {file.name for file in tmp_path.iterdir()} == {"new-cache", "middle-cache", "other"}


def _exit_with_the_message():
    try:
        errors.require_unforked()
    except jts.InputError as error:
        os._exit(7 * ("spawn" in str(error)))


@POSIX
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn():
    jax.devices()
    child = multiprocessing.get_context("fork").Process(target=_exit_with_the_message)
    child.start()
    child.join(20)
    errors.require_unforked()
    assert child.exitcode == 7
