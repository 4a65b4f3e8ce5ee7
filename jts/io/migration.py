"""From the first format of saved fits to the present one."""

from typing import Any


def from_first(text: dict[str, Any]) -> dict[str, Any]:
    """The history and the options. The state was another model's, so it is fitted again."""
    recipe = text["recipe"]["fields"]
    how, inputs = (
        recipe["how"]["fields"],
        (recipe["inputs"] or {"fields": {"regressors": []}})["fields"],
    )
    automatic, settings = how["seasons"] is not None, how["method"]["fields"]
    usual = automatic and (settings["candidates"], settings["pooling"]) == (256, 40)
    options = {
        "key": how["key"],
        "model": None if automatic else how["model"],
        "season": None if recipe["follows_calendar"] else how["seasons"],
        "method": None if usual else how["method"],
        "allow_negative": how["allow_negative"] or (None if automatic else False),
        "inputs": {"fields": {name: part for name, part in inputs.items() if name != "delayed"}},
        **{name: recipe[name] for name in ("hierarchy", "reconcile", "ended")},
    }
    return text | {"history": recipe["series"], "options": {"fields": options}, "layout": None}
