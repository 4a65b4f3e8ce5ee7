"""Frames of other libraries in and out, and keys back in the types that they came in.

All goes through Arrow, whose stream every such library offers.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from jts.data.text import TEXT, USUAL_TEXT
from jts.errors import InputError
from jts.reporting import listing, log


def library_of(data: Any) -> str:
    name = type(data).__module__.partition(".")[0]
    return name if name in ("polars", "pyarrow") else "pandas"


def to_pandas(data: Any) -> pd.DataFrame:
    """From pandas, a dict of columns, or anything that Arrow can read, such as polars."""
    if isinstance(data, pd.Series):
        return data.to_frame("value" if data.name is None else data.name)
    if isinstance(data, pd.DataFrame):
        return data
    if not (isinstance(data, dict) or hasattr(data, "__arrow_c_stream__")):
        raise InputError(f"Expected a pandas, polars or Arrow table, not {type(data)}.")
    try:
        table = pyarrow.table(data)
    except (pyarrow.ArrowException, TypeError) as error:
        raise InputError(f"Expected columns of one length, each of one type. {error}") from None
    # As floats, long ids would lose their last digits.
    gappy = {c.type for c in table.columns if c.null_count and pyarrow.types.is_integer(c.type)}
    texts = dict.fromkeys((pyarrow.string(), pyarrow.large_string()), TEXT)
    return table.to_pandas(types_mapper=({kind: _nullable(kind) for kind in gappy} | texts).get)


def plain(frame: pd.DataFrame) -> pd.DataFrame:
    """With NumPy's types for Arrow's, and without the columns that hold lists or the like."""
    arrow = [place for place, kind in enumerate(frame.dtypes) if isinstance(kind, pd.ArrowDtype)]
    frame = frame.copy(deep=False) if arrow else frame
    for place in arrow:
        column = to_pandas({"cells": pyarrow.array(frame.iloc[:, place])})["cells"]
        frame.isetitem(place, column.set_axis(frame.index))
    nested = frame.dtypes.to_numpy() == np.dtype(object)
    for place in np.flatnonzero(nested).tolist():
        cells = frame.iloc[:, place]
        first = cells.iloc[:1] if cells.iloc[:1].notna().all() else cells.dropna().iloc[:1]
        nested[place] = any(map(_is_compound, first))
    if not nested.any():
        return frame
    log.info(
        "Left out %s, whose cells hold neither numbers nor text.", listing(frame.columns[nested])
    )
    return frame.loc[:, ~nested]


def from_pandas(frame: pd.DataFrame, library: str, types: Mapping[str, str]) -> Any:
    """As a frame of that library. Columns of times get the type that `types` has for them."""
    if library == "pandas":
        return frame
    frame = frame.reset_index() if any(frame.index.names) else frame
    table = pyarrow.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
    for place, field in enumerate(table.schema):
        if pyarrow.types.is_null(field.type):  # pandas 2 cannot tell text that is all missing
            table = table.set_column(place, field.name, table[place].cast("string"))
        elif pyarrow.types.is_timestamp(field.type) and field.name in types:
            own = pyarrow.type_for_alias(types[field.name])
            own = pyarrow.timestamp(own.unit, field.type.tz) if hasattr(own, "unit") else own
            with contextlib.suppress(pyarrow.ArrowException):
                cast = table[place].cast(own)
                if cast.cast(field.type).equals(table[place]):
                    table = table.set_column(place, field.name, cast)
    if library == "pyarrow":
        return table.replace_schema_metadata()
    import polars

    return polars.from_arrow(table)


def type_of(column: pd.Series) -> str | None:
    """Arrow's name for the column's type, if it holds numbers, flags or dates."""
    try:
        kind = pyarrow.array(column.head(1000), from_pandas=True).type
    except pyarrow.ArrowException, OverflowError:
        return None
    kind = kind.value_type if pyarrow.types.is_dictionary(kind) else kind
    if pyarrow.types.is_timestamp(kind):
        return f"timestamp[{kind.unit}]"
    simple = pyarrow.types.is_primitive(kind) and not pyarrow.types.is_temporal(kind)
    known = (simple and not pyarrow.types.is_null(kind)) or pyarrow.types.is_date32(kind)
    return str(kind) if known else None


def typed(texts: list[str | None], kind: str | None) -> pd.Series:
    """Keys as a column of that type. They stay text if that would lose or merge any."""
    words = pyarrow.array(texts, pyarrow.string())
    if kind is not None:
        with contextlib.suppress(pyarrow.ArrowException):
            cast = words.cast(pyarrow.type_for_alias(kind))
            whole = pyarrow.types.is_integer(cast.type)
            if cast.cast("string").equals(words) or (
                not whole and len(cast.unique()) == len(words.unique())
            ):
                gappy = cast.null_count and (whole or pyarrow.types.is_boolean(cast.type))
                return (
                    pd.Series(cast.to_pylist(), dtype=_nullable(cast.type))
                    if gappy
                    else cast.to_pandas()
                )
    return pd.Series(texts, dtype=USUAL_TEXT)


def _is_compound(cell: Any) -> bool:
    if isinstance(cell, bytes):  # text in older Parquet files, or else a shape or a picture
        return cell.decode(errors="ignore").encode() != cell
    return pd.api.types.is_list_like(cell)


def _nullable(kind: pyarrow.DataType) -> Any:
    name = str(kind).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
    return pd.api.types.pandas_dtype(name)
