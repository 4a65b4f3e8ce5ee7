"""`TimeSeries`: one series or many, as an immutable pytree."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack, get_args

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from jts.data import alignment, building, grid, layout, stamps
from jts.data.alignment import Aggregate, Fill
from jts.data.calendar import SECOND, Calendar, Step
from jts.data.labels import Key, Labels
from jts.data.layout import Rows
from jts.data.parsing import frames
from jts.data.parsing.table import Options, Table
from jts.errors import InputError, require_choice
from jts.reporting import listing

Join = Literal["outer", "inner", "grid"]


class TimeSeries(eqx.Module):
    """Series i has `lengths[i]` entries, which begin row i of `values`. NaN is a missing value.

    Each series has its own times. Every leaf has a leading axis of series, so `jax.vmap` maps over
    the series. A time is an int64 held as two 32-bit words, which JAX's 32-bit mode leaves exact.
    The methods run on the host; under `jit` or `vmap`, use `values`, `elapsed` and `with_values`.

    >>> sales = TimeSeries.from_array([[1, 2, 3], [4, 5, 6]], start="2024-01", step="month")
    >>> sales
    TimeSeries(2 series, 2024-01-01 to 2024-03-01, in steps of 1 month)
    >>> sales.window("2024-02").values.tolist()
    [[2.0, 3.0], [5.0, 6.0]]
    """

    values: Float[np.ndarray, "series steps"]
    stamps: UInt32[np.ndarray, "series steps 2"]
    lengths: Int[np.ndarray, " series"]
    labels: Labels = eqx.field(static=True)
    calendar: Calendar = eqx.field(static=True)

    @staticmethod
    def of(rows: Rows, labels: Labels, calendar: Calendar) -> "TimeSeries":
        """From parts that are already checked, and that nobody else will change."""
        leaves = (
            rows.values.view(),
            stamps.from_ticks(rows.ticks),
            rows.lengths.astype(np.int32),
        )
        for leaf in leaves:
            leaf.flags.writeable = False
        return TimeSeries(*leaves, labels, calendar)

    @staticmethod
    def from_frame(frame: Any, **options: Unpack[Options]) -> "TimeSeries":
        """From a long or wide table of pandas, polars or Arrow. See `Options`.

        Where the times have an even step, absent rows become missing values.
        """
        return TimeSeries.of(*frames.parse(Table.of(frame), options))

    @staticmethod
    def from_array(
        values: ArrayLike | Sequence,
        times: Any = None,
        *,
        start: Any = None,
        step: str | int | Step | None = None,
        names: Sequence[str] | None = None,
    ) -> "TimeSeries":
        """From one row of values for each series, at `times`, or from `start` in steps of `step`.

        With none of these, the times are 0, 1, 2 and so on.
        """
        return TimeSeries.of(*building.from_array(values, times, start, step, names))

    @staticmethod
    def from_dict(series: Mapping[Any, Any]) -> "TimeSeries":
        """From `{name: {time: value}}`, `{name: pandas.Series}` or, for one, `{time: value}`."""
        return TimeSeries.of(*building.from_dict(series))

    @staticmethod
    def stack(parts: Iterable["TimeSeries"]) -> "TimeSeries":
        """All the series of `parts` in one. Each keeps its own times."""
        return TimeSeries.of(*building.stack([(p.rows, p.labels, p.calendar) for p in parts]))

    def to_frame(self, wide: bool = False) -> Any:
        """Key, time and value columns; or if `wide`, a column for each series, indexed by time.

        It is a frame of pandas, unless the series came from one of polars or Arrow.
        """
        if wide:
            ticks = alignment.union(self.rows)
            values = alignment.at(self.rows, ticks, "none").values
            index = self.calendar.index(ticks).rename(self.labels.time)
            return self.labels.native(pd.DataFrame(values.T, index, pd.Index(list(self.names))))
        series, ticks, values = self.rows.flat()
        frame = self.labels.frame(series)
        frame[self.labels.time], frame[self.labels.value] = self.calendar.index(ticks), values
        return self.labels.native(frame)

    def to_dict(self) -> dict[Any, dict[Any, float]]:
        """`{name: {time: value}}`."""
        rows = zip(self.names, *self.rows, strict=True)
        return {
            name: dict(zip(self.calendar.index(ticks[:n]), values[:n].tolist(), strict=True))
            for name, values, ticks, n in rows
        }

    @property
    def rows(self) -> Rows:
        """The leaves as NumPy arrays, with whole times."""
        if self.stamps.ndim != 3 or len(self.stamps) != len(self.labels.keys):
            raise InputError("This TimeSeries no longer has one row for each of its keys.")
        ticks = stamps.to_ticks(self.stamps)
        return Rows(np.asarray(self.values, float), ticks, np.asarray(self.lengths, np.int64))

    @property
    def names(self) -> tuple[str | Key, ...]:
        """Each series' key: a text, or a tuple where there are several key columns."""
        return self.labels.names

    @property
    def keys(self) -> pd.DataFrame:
        """The key columns, with a row for each series."""
        return self.labels.frame()

    @property
    def step(self) -> Step | None:
        """The step from each entry to the next, or None if it is uneven."""
        return self.calendar.step

    @property
    def timezone(self) -> str | None:
        return self.calendar.zone

    @property
    def times(self) -> pd.Index:
        """Every time that some series has, in order."""
        return self.calendar.index(alignment.union(self.rows))

    @property
    def span(self) -> tuple[Any, Any]:
        """The first and the last time."""
        if self.is_empty:
            raise InputError("An empty TimeSeries has no first or last time.")
        rows = self.rows
        live = rows.lengths > 0
        ends = np.array([rows.ticks[live, 0].min(), rows.lasts[live].max()])
        return tuple(self.calendar.index(ends))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of series, and of distinct times."""
        return len(self.names), len(self)

    @property
    def is_empty(self) -> bool:
        return not np.any(self.lengths)

    @property
    def is_aligned(self) -> bool:
        """Whether all series have the same times."""
        return self.rows.share_times

    @property
    def elapsed(self) -> Float[Array, "*series steps"]:
        """Seconds (or integers) since each series' first time. It works under `jit` and `vmap`."""
        ticks = stamps.difference(self.stamps, self.stamps[..., :1, :])
        inside = np.broadcast_to(np.arange(ticks.shape[-1]), ticks.shape) < self.lengths[..., None]
        return ticks.__array_namespace__().where(
            inside, ticks / (SECOND if self.calendar.dated else 1), np.nan
        )

    def with_values(self, values: ArrayLike) -> "TimeSeries":
        """The same times and keys with other values. It works under `jit` and `vmap`."""
        if np.shape(values) != self.values.shape:
            raise InputError(
                f"Expected values of shape {self.values.shape}, not {np.shape(values)}."
            )
        if isinstance(values, np.ndarray) and isinstance(self.lengths, np.ndarray):
            rows = self.rows
            return self._with(rows._replace(values=np.where(rows.inside, values, np.nan)))
        steps = jnp.broadcast_to(jnp.arange(self.values.shape[-1]), self.values.shape)
        inside = steps < jnp.asarray(self.lengths)[..., None]
        masked: Any = jnp.where(inside, jnp.asarray(values), jnp.nan)
        return dataclasses.replace(self, values=masked)

    def select(self, *names: str | Key, **keys: str | Sequence[str] | None) -> "TimeSeries":
        """The series with these names, or with these keys: `select(state=["NSW", "VIC"])`."""
        return self.take(self.labels.find(names, keys))

    def take(self, positions: Sequence[int] | np.ndarray) -> "TimeSeries":
        """The series at these positions, or where a mask is true."""
        try:
            chosen = np.arange(len(self.names))[np.asarray(positions) if len(positions) else []]
        except IndexError as error:
            raise InputError(f"There are {len(self.names)} series: {error}.") from None
        labels = self.labels.take(chosen.tolist()).checked()
        return TimeSeries.of(self.rows.take(chosen), labels, self.calendar)

    def items(self) -> Iterator[tuple[str | Key, "TimeSeries"]]:
        """Each series by itself, with its name."""
        return ((name, self.take([row])) for row, name in enumerate(self.names))

    def rename(self, names: Mapping | Callable | Iterable) -> "TimeSeries":
        """Rename series by a mapping, a function, or a list of all the new names."""
        return dataclasses.replace(self, labels=self.labels.renamed(names))

    def dropna(self) -> "TimeSeries":
        """Without the missing values."""
        flat = self.rows.flat()
        rows = layout.pack(flat.where(~np.isnan(flat.values)), len(self.names))
        return self._with(rows, grid.exact(rows, self.calendar))

    def window(
        self, start: Any = None, stop: Any = None, *, include_stop: bool = False
    ) -> "TimeSeries":
        """From `start` up to, and by default not including, `stop`. None leaves an end open."""
        rows = self.rows
        starts = 0 * rows.lengths if start is None else rows.before(self.calendar.tick(start))
        stops = (
            rows.lengths if stop is None else rows.before(self.calendar.tick(stop) + include_stop)
        )
        return self._with(rows.cut(starts, stops))

    def bisect(self, time: Any, *, in_left: bool = False) -> tuple["TimeSeries", "TimeSeries"]:
        """The parts before and after `time`, which itself goes to the right unless `in_left`."""
        rows = self.rows
        middle = rows.before(self.calendar.tick(time) + in_left)
        return self._with(rows.cut(0 * middle, middle)), self._with(rows.cut(middle, rows.lengths))

    def concat(self, later: "TimeSeries") -> "TimeSeries":
        """Each series continued by the one of its name in `later`. New names are added."""
        parts = [(part.rows, part.labels, part.calendar) for part in (self, later)]
        return TimeSeries.of(*building.concatenate(*parts))

    def regular(self) -> "TimeSeries":
        """On the even step that the times lie on, with missing values where they skip some."""
        if self.step is not None:
            return self
        flat = self.rows.flat()

        def name(positions: np.ndarray) -> str:
            return listing(self.labels.describe(row) for row in flat.series[positions])

        rows, calendar = grid.settled(
            flat, alignment.union(self.rows), self.labels, self.calendar, None, None, name
        )
        if calendar.step is None:
            raise InputError(grid.why_uneven(flat, calendar, name))
        return self._with(rows, calendar)

    def align(
        self,
        join: Join = "outer",
        *,
        times: Any = None,
        step: str | int | Step | None = None,
        origin: Any = None,
        aggregate: Aggregate = "mean",
        fill: Fill | None = None,
        trim: bool | None = None,
    ) -> "TimeSeries":
        """Give all series the same times.

        Args:
            join: The times that any series has, that all have, or a grid of the step they lie on.
            times: These times, whatever `join` and `step` say.
            step: A grid of this step, whatever `join` says. Bins hold their left edge and are
                labelled by it, as in pandas; but "ME", "W-SAT" and the like date them by their end.
            origin: A time on the grid. By default the first time, or for days and longer steps
                the start of its day, week (Monday), month, quarter or year.
            aggregate: How the values in one bin are combined.
            fill: What a series gets where it has no value: by default "linear", and "zero" for
                sums. Outside its span, fills other than "zero" and "none" hold its nearest value.
            trim: Keep only the span that all series cover. It does not apply to `times`. It
                is on by default, but for sums that are filled with zeros.
        """
        fill = fill or ("zero" if aggregate == "sum" else "linear")
        trim = (aggregate, fill) != ("sum", "zero") if trim is None else trim
        require_choice("join", join, get_args(Join))
        require_choice("aggregate", aggregate, get_args(Aggregate))
        require_choice("fill", fill, get_args(Fill))
        rows = self.rows
        if times is not None:
            ticks = building.increasing(self.calendar.ticks(times))
        elif step is not None or join == "grid":
            origin = None if origin is None else self.calendar.tick(origin)
            if step is None:
                step = self.step or grid.common_step(rows.flat(), self.calendar)
                origin = self.calendar.tick(self.span[0]) if origin is None else origin
            bins = alignment.binning(self.calendar, step := Step.parse(step), origin)
            rows = alignment.resample(rows, bins, origin, aggregate, fill, trim)
            ticks, calendar = alignment.dated_as(step, bins, rows.ticks[:1].ravel())
            return self._with(layout.aligned(rows.values, ticks), calendar)
        elif join == "inner":
            ticks = alignment.intersection(rows)
        else:
            ticks = alignment.union(rows, trim, dropna=True)
        rows = alignment.at(rows, ticks, fill)
        return self._with(rows, grid.exact(rows, self.calendar))

    def equals(self, other: "TimeSeries") -> bool:
        """Whether names, times and values are the same. Missing values equal each other."""
        pairs = zip(self.rows.flat(), other.rows.flat(), strict=True)
        same_kind = (self.calendar.dated, self.timezone) == (other.calendar.dated, other.timezone)
        return (
            same_kind
            and self.names == other.names
            and all(np.array_equal(*p, equal_nan=True) for p in pairs)
        )

    def __len__(self) -> int:
        """The number of distinct times."""
        return len(alignment.union(self.rows))

    def __getitem__(self, index: int | slice | str | Key | list) -> Any:
        """A name gives that series. Of aligned series, a position gives (time, values), and a
        slice those entries."""
        if isinstance(index, str | tuple):
            return self.select(index)
        if isinstance(index, list):
            return self.select(*index)
        rows = self._aligned_rows()
        if not isinstance(index, slice):
            return self.calendar.index(rows.ticks[0, [index]])[0], rows.values[:, index]
        if (index.step or 1) < 0:
            raise InputError("Times run forwards, so a slice cannot have a negative step.")
        rows = layout.aligned(rows.values[:, index], rows.ticks[0, index])
        return self._with(rows, grid.exact(rows, self.calendar) if index.step else None)

    def __iter__(self) -> Iterator[tuple[Any, np.ndarray]]:
        """(time, values) for each time of aligned series."""
        return zip(self.times, self._aligned_rows().values.T, strict=True)

    def __repr__(self) -> str:
        if not isinstance(self.stamps, np.ndarray) or self.stamps.ndim != 3:
            return f"TimeSeries(values={self.values!r})"
        words = [f"{len(self.names):,} series"]
        if not self.is_empty:
            words.append(" to ".join(self.calendar.text(self.calendar.tick(t)) for t in self.span))
        words.append(f"in steps of {self.step}" if self.step else "with no even step")
        return f"TimeSeries({', '.join(filter(None, [*words, self.timezone]))})"

    def _with(self, rows: Rows, calendar: Calendar | None = None) -> "TimeSeries":
        return TimeSeries.of(rows, self.labels, calendar or self.calendar)

    def _aligned_rows(self) -> Rows:
        rows = self.rows
        if not rows.share_times:
            raise InputError("These series have different times. Call `align` or `select` first.")
        return rows
