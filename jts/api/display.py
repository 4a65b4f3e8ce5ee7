"""Results as a terminal and a notebook show them."""

import html as markup

import pandas as pd

from jts.reporting import printable

ROWS = 12


def text(title: str, table: pd.DataFrame) -> str:
    shown = table.to_string(
        index=False, max_rows=ROWS, max_colwidth=90, na_rep="", float_format="{:,.4g}".format
    )
    return printable(f"{title}\n{shown}")


def html(title: str, table: pd.DataFrame) -> str:
    shown = table.to_html(index=False, max_rows=ROWS, na_rep="", float_format="{:,.4g}".format)
    # MathJax would read text between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{markup.escape(title)}</b>{shown}</div>'
