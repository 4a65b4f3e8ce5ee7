"""Columns of text that behave alike in pandas 2 and 3."""

from typing import Any

import numpy as np
import pandas as pd

_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
# What pandas 3 calls "str": text in Arrow's memory, with NaN for nothing.
TEXT: Any = (
    pd.StringDtype("pyarrow", np.nan) if _VERSION >= (2, 3) else pd.StringDtype("pyarrow_numpy")
)
# What users of this pandas expect a column of text to be.
USUAL_TEXT: Any = TEXT if _VERSION >= (3, 0) else object
