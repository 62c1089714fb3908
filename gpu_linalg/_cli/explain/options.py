"""Reads the operands' type and a convolution's settings as people type them."""

import argparse
import ast
import re
from typing import Any

from gpu_linalg._plan.op import OPS, Function
from gpu_linalg.policy._values import byte_count, unquoted

_TYPES = {
    name: f"float{bits}"
    for bits, word in ((64, "double"), (32, "single"), (16, "half"))
    for name in (f"float{bits}", f"fp{bits}", f"f{bits}", word)
}


def _dtype(text: str) -> str:
    if dtype := _TYPES.get(unquoted(text).lower().rpartition(".")[2]):
        return dtype
    raise argparse.ArgumentTypeError(f"use float64, float32 or float16, not {text!r}")


def _by_dimension(text: str) -> Any:
    """One value, or a list of them. The function itself checks the values."""
    bare = unquoted(text).lower()
    listed = re.sub(r"(?<=\d)\s*[x×\s]\s*(?=\d)", ",", bare)
    try:
        return ast.literal_eval(re.sub(r"""['"]?([a-z]+)['"]?""", r"'\1'", listed))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise argparse.ArgumentTypeError(
            f"cannot read {text!r}: write one value, or one for each dimension, as in 2x1 or 2,1"
        ) from None


def _size(text: str) -> int:
    try:
        return byte_count(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"use bytes or a size such as 64MB or 1GiB, not {text!r}") from None


_OF_CONVOLUTIONS: dict[str, tuple[Any, str, str]] = {
    "stride": (_by_dimension, "N", "one number, or one for each dimension, as in 2x1"),
    "padding": (_by_dimension, "N", "the same, or valid, same or full; unequal sides as in '[(0, 1), 2]'"),
    "dilation": (_by_dimension, "N", "one number, or one for each dimension"),
    "groups": (int, "N", "of channels and filters"),
    "algorithm": (unquoted, "NAME", "instead of the automatic choice"),
    "workspace": (_size, "SIZE", "the cap on working memory, such as 64MB"),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtype", type=_dtype, default="float64", metavar="TYPE", help="float64 (the default), float32 or float16"
    )
    group = parser.add_argument_group("for conv and its gradients")
    for name, (read, metavar, text) in _OF_CONVOLUTIONS.items():
        group.add_argument(f"--{name}", type=read, metavar=metavar, help=text)


def keywords_of(function: Function, arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name in _OF_CONVOLUTIONS if (value := getattr(arguments, name)) is not None}
    if foreign := [name for name in given if name not in OPS[function].settings]:
        raise ValueError(f"--{foreign[0]} is for conv and its gradients, not for {function.__name__}")
    return given
