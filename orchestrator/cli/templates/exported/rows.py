"""Reads a table's row."""

import contextlib
import functools
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import torch

from .files import cropped, folded, normalized, texts
from .settings import SETTINGS

MARKS_OF_MISSING = {"", *(mark.lower() for mark in SETTINGS["missing_values"])}
FILLS = SETTINGS["missing"] in ("mean", "median")


def leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each value as text. A list gives the columns `x[0]` and so on, and a dict `size.width`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from leaves(f"{name}.{key}" if name else str(key), inner)
    elif isinstance(value, list | tuple):
        # A list of one also stands for its value, as in an NPZ file.
        yield from leaves(name, value[0]) if len(value) == 1 else []
        for index, inner in enumerate(value):
            yield from leaves(f"{name}[{index}]", inner)
    elif isinstance(value, float):
        mark = SETTINGS["decimal"] or "."
        yield name, "" if value != value else str(value).removesuffix(".0").replace(".", mark)
    else:
        text = "" if value is None else unicodedata.normalize("NFC", str(value).strip())
        yield name, text.lower() if text.lower() in ("true", "false") else text


def as_number(text: str) -> Decimal | None:
    """Unless `decimal` says which mark is meant, `1,234` is none."""
    mark = SETTINGS["decimal"] or ("," if re.fullmatch(r"[^.]*,(\d\d?|\d{4,})", text) else ".")
    thousands = {".": ",", ",": "."}.get(SETTINGS["decimal"], "")
    plain = re.sub(rf"(?<=\d)[\s'’{thousands}](?=\d{{3}}(?!\d))", "", text)
    with contextlib.suppress(ArithmeticError):
        return Decimal(plain.replace(mark, ".").replace("−", "-"))
    return None


MISSING_NUMBERS = {as_number(mark) for mark in MARKS_OF_MISSING} - {None}


def number(column: str, text: str, index: int) -> float | int:
    value = as_number({"false": "0", "true": "1"}.get(text, text))
    if value is None and text.lower() not in MARKS_OF_MISSING:
        raise ValueError(f"`{column}` is {text!r}, which is not a number, or needs `decimal` set")
    if value is None or value.is_nan() or value in MISSING_NUMBERS:
        if not FILLS:
            raise ValueError(f"a row lacks a value for `{column}`")
        return float(SETTINGS["fill"][index])
    is_whole = SETTINGS["dtype"] == "i64"
    if abs(value) > torch.finfo(torch.float32).max or (is_whole and value != int(value)):
        raise ValueError(f"`{column}` is {text}, which {SETTINGS['dtype']} can't hold")
    return int(value) if is_whole else float(value)


@functools.lru_cache(100_000)
def category(text: str) -> str | Decimal | None:
    """Among numbers `1.0` is `1`, but `01` and `1.10` are codes."""
    is_code = re.search(r"^[+-]?0\d|[.,]\d*[1-9]0+$", text)
    return text.replace(",", ".") if is_code else as_number(text)


def one_hot(column: dict[str, Any], text: str) -> list[float]:
    name, mark = column["column"], SETTINGS["decimal"] or "."
    hot = [float(it == text) for it in column["values"]]
    if column["numeric"]:
        hot = [float(category(it.replace(".", mark)) == category(text)) for it in column["values"]]
    if text.lower() in MARKS_OF_MISSING:
        if not FILLS:
            raise ValueError(f"a row lacks a value for `{name}`")
    elif any(hot):
        return hot
    elif SETTINGS["unknown_category"] == "error" or SETTINGS["missing"] == "drop":
        raise ValueError(f"`{name}` is {text!r}, which never occurs in the training data")
    return list(column["frequencies"])


def read(row: Any) -> dict[str, Any]:
    """One sample's fields."""
    if not isinstance(row, Mapping):
        raise TypeError(f"an item must be a dict by column, and not {row!r:.80}")
    exact = dict(leaves("", row))
    cells = {folded(name): text for name, text in exact.items()}

    def text(column: str) -> str:
        if FILLS and folded(column) not in cells:
            warnings.warn(f"a row has no column `{column}`, so it is filled in", stacklevel=1)
        return exact.get(column, cells.get(folded(column), ""))

    dtype = torch.int64 if SETTINGS["dtype"] == "i64" else torch.float32
    numbers = [number(it, text(it), index) for index, it in enumerate(SETTINGS["columns"])]
    hot = [value for it in SETTINGS["categorical"] for value in one_hot(it, text(it["column"]))]
    values = [normalized(torch.tensor(numbers, dtype=dtype)), torch.tensor(hot, dtype=dtype)]
    input = cropped(torch.cat(values).reshape(SETTINGS["shape"]))
    return {"input": input, **texts(row)} if input.numel() else texts(row)
