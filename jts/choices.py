"""The named choices that options take. The command line lists them without importing JAX."""

from typing import Literal

Device = Literal["cpu", "gpu", "tpu"]
Precision = Literal["float32", "float64"]
Reconciliation = Literal[
    "balanced", "bottom_up", "top_down", "identity", "structural", "variance", "shrinkage"
]
TimeUnit = Literal["d", "s", "ms", "us", "ns", "excel"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]
Duplicates = Literal["sum", "mean", "last", "count"]
Absent = Literal["missing", "zero"]
NewKeys = Literal["match", "add"]
