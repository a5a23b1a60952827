"""Answers as data frames, for those who have pandas."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from infer.compiler.runtime.evaluated import Column

if TYPE_CHECKING:
    from pandas import DataFrame


def frame_of(columns: Mapping[str, Column], units: Mapping[str, str]) -> "DataFrame":
    try:
        import pandas
    except ImportError as failure:
        raise ImportError("to_pandas() needs pandas: install it with `pip install pandas`", name="pandas") from failure
    frame = pandas.DataFrame(dict(columns)).infer_objects()
    frame.attrs["units"] = {name: units.get(name, "") for name in columns}
    return frame
