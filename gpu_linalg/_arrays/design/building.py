"""The functions that make a design."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._arrays.design import pieces
from gpu_linalg._arrays.design.from_tabmat import is_tabmat, read_tabmat
from gpu_linalg._arrays.design.joining import joined
from gpu_linalg._arrays.design.levels import as_levels, coded
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.design.numeric import borrowed, real_numbers, sparse_rows
from gpu_linalg._arrays.design.pieces import INTERCEPT, Piece, code_type, frozen
from gpu_linalg._arrays.design.tables import as_table, is_levelled, label_of, read_table
from gpu_linalg._operands.alignment import warn_if_misaligned
from gpu_linalg._operands.containers import in_memory
from gpu_linalg._operands.design.blocks import Margin, Term
from gpu_linalg._operands.entries import missing_values
from gpu_linalg._operands.labels import column_labels, origin_of, row_labels
from gpu_linalg._operands.libraries import is_scipy_sparse
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.tables import column_title


def design(data: Any, *, intercept: bool = False, drop_first: bool = False) -> Design:
    """Make a design matrix of a table, with a factor for each categorical or text column.

    Numbers are borrowed where they can be, so a later write to an array, or to a frame of pandas 2, shows in it.

    Parameters
    ----------
    data : pandas, polars or Arrow table, tabmat matrix, sparse matrix or array_like
        Its columns keep their order. A factor's levels are in the categorical's order, else sorted.
    intercept : bool, default False
        Put a column of ones first.
    drop_first : bool, default False
        Leave out the first level of each of a table's factors, which the intercept then stands for.

    Returns
    -------
    Design

    Raises
    ------
    ValueError
        If a column has a missing value, or holds anything but real numbers, categories or text, such as dates.

    Examples
    --------
    >>> import pandas as pd
    >>> import gpu_linalg as gl
    >>> table = pd.DataFrame({"age": [30, 40, 50], "region": ["north", "south", "north"]})
    >>> X = gl.design(table, intercept=True, drop_first=True)
    >>> X.columns
    ['intercept', 'age', 'region[south]']
    >>> X.toarray()[1]
    array([ 1., 40.,  1.])
    """
    return read_design(data, "data", _flag(intercept, "intercept"), _flag(drop_first, "drop_first"))


def factor(values: Any, *, levels: Any = None, drop_first: bool = False, by: Any = None) -> Design:
    """Make one indicator column for each level of `values`.

    Parameters
    ----------
    values : sequence, array or column
        Each row's level: text, numbers, dates or categories.
    levels : sequence, optional
        The levels, in the order of their columns. By default they are a categorical's own, else the sorted values.
    drop_first : bool, default False
        Leave out the first level's column.
    by : array_like, optional
        A number for each row, in place of its 1. This gives a slope for each level.

    Returns
    -------
    Design

    Raises
    ------
    ValueError
        If a value is missing or not among `levels`, a level is given twice, or `by` has another length.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> gl.factor(["low", "high", "low"], levels=["low", "high"], by=[2, 3, 4]).toarray()
    array([[2., 0.],
           [0., 3.],
           [4., 0.]])
    """
    values = in_memory(values, "values")
    variable, title = names_of(values, "values", "factor")
    codes, found = coded(values, title, None if levels is None else as_levels(levels))
    piece = pieces.indicators(codes, found, variable, _flag(drop_first, "drop_first"))
    return _scaled(piece, len(codes), values, "values", by)


def indexed(basis: Any, index: Any, *, by: Any = None) -> Design:
    """Make ``basis[index]`` without forming it: a spline evaluated once for each distinct or binned value.

    Parameters
    ----------
    basis : array_like or sparse matrix
        A row for each distinct value, and a column for each function. It is copied.
    index : array_like of int
        Each row's row of `basis`, counted from 0.
    by : array_like, optional
        A number for each row, which scales it. This gives a varying coefficient.

    Returns
    -------
    Design

    Raises
    ------
    ValueError
        If an index is missing, negative, too large or no integer, or `by` has another length.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> ages, index = np.unique([20, 30, 20], return_inverse=True)
    >>> gl.indexed(np.vander(ages, 3), index).toarray()
    array([[400.,  20.,   1.],
           [900.,  30.,   1.],
           [400.,  20.,   1.]])
    """
    basis, index = in_memory(basis, "basis"), in_memory(index, "index")
    table = _as_matrix(real_numbers(basis.toarray() if is_scipy_sparse(basis) else basis, "basis"), "basis")
    variable, title = names_of(index, "index", "basis")
    codes = _as_codes(index, title, len(table))
    margin = Margin(codes, len(table), table.shape[1], frozen(np.array(table, np.float64, order="C")))
    labels = column_labels(basis)
    naming = ((variable, range(margin.width) if labels is None else tuple(map(str, labels))),)
    return _scaled(Piece(Term((margin,)), variable, naming), len(codes), index, "index", by)


def tensor(a: Design, b: Design) -> Design:
    """Multiply each column of `a` by each column of `b`: an interaction, or a smooth of two variables.

    Parameters
    ----------
    a, b : Design
        Each is one `factor` or one `indexed` block. The columns of `b` vary fastest.

    Returns
    -------
    Design

    Raises
    ------
    TypeError
        If either is anything else.
    ValueError
        If their numbers of rows differ.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> X = gl.tensor(gl.factor(["f", "m", "m"]), gl.factor([1, 1, 2]))
    >>> X.columns[1]
    'factor[f]:factor[2]'
    >>> X.toarray()
    array([[1., 0., 0., 0.],
           [0., 0., 1., 0.],
           [0., 0., 0., 1.]])
    """
    left, right = _margin_of(a, "a"), _margin_of(b, "b")
    rows, labels = _common_rows([a, b], ["a", "b"])
    if left is None or right is None:
        return Design(rows, [], None, labels)
    (first, first_title, first_naming), (second, second_title, second_naming) = left, right
    by = second.numbers if first.numbers is None else first.numbers
    if first.numbers is not None and second.numbers is not None:
        with np.errstate(all="ignore"):
            by = frozen(np.multiply(first.numbers, second.numbers, dtype=np.float64))
    term = Term(first.margins + second.margins, by)
    return Design(rows, [Piece(term, f"{first_title}:{second_title}", first_naming + second_naming)], None, labels)


def hstack(blocks: Iterable[Any]) -> Design:
    """Put blocks of columns side by side. Dense numbers are borrowed, as by `design`.

    Parameters
    ----------
    blocks : sequence
        Designs, and anything that `design` takes. A vector is one column.

    Returns
    -------
    Design

    Raises
    ------
    ValueError
        If there are none, their numbers of rows differ, or `design` refuses one.
    TypeError
        If `blocks` is itself a matrix or a table.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> gl.hstack([np.ones(2), gl.factor(["a", "b"])]).toarray()
    array([[1., 1., 0.],
           [1., 0., 1.]])
    """
    if hasattr(blocks, "shape") or isinstance(blocks, str | dict) or not isinstance(blocks, Iterable):
        raise TypeError(f"blocks must be a list of blocks, not {type(blocks).__name__}")
    given = {f"blocks[{position}]": block for position, block in enumerate(blocks)}
    if not given:
        raise ValueError("blocks is empty, so the number of rows is unknown")
    designs = [read_design(block, name) for name, block in given.items()]
    rows, labels = _common_rows(designs, list(given))
    recipes = None
    if all(each._recipes is not None for each in designs):
        recipes = tuple([recipe for each in designs for recipe in each._recipes or ()])
    return Design(rows, joined([piece for each in designs for piece in each._pieces()]), recipes, labels)


def read_design(data: Any, name: str, intercept: bool = False, drop_first: bool = False) -> Design:
    """Its parts are on the host."""
    data = in_memory(data, name)
    if table := as_table(data):
        found, recipe = read_table(table, name, intercept, drop_first)
        return Design(table.rows, joined(found), (recipe,), row_labels(data))
    if isinstance(data, dict) and not is_scipy_sparse(data):
        raise ValueError(f"{name} is a dict; make a table of it first, as with pandas.DataFrame")
    first = [INTERCEPT] if intercept else []
    if drop_first and (isinstance(data, Design) or is_tabmat(data)):
        raise ValueError(f"{name} has its columns already; give drop_first where it is made")
    if is_tabmat(data):
        return Design(data.shape[0], first + joined(read_tabmat(data, name)))
    if isinstance(data, Design):
        _require_upright(data, name)
        recipes = None if data._recipes is None else (((), intercept, False), *data._recipes)
        return Design(data._rows, first + data._pieces_on_host(), recipes, data._row_labels)
    if is_scipy_sparse(data):
        return Design(data.shape[0], [*first, pieces.columns_piece(sparse_rows(data, name), (), "sparse columns")])
    matrix = _as_matrix(real_numbers(data, name), name)
    return Design(len(matrix), [*first, pieces.numbers(matrix, column_labels(data) or ())], None, row_labels(data))


def _scaled(piece: Piece, rows: int, source: Any, name: str, by: Any) -> Design:
    if by is None:
        return Design(rows, [piece], None, row_labels(source))
    by = in_memory(by, "by")
    variable, title = names_of(by, "by", "by")
    scale = real_numbers(by, title)
    if scale.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"{title} has shape {scale.shape}, but needs one number for each of the {rows:,} rows of {name}"
        )
    warn_if_misaligned([origin_of(source, name), origin_of(by, "by")], ["n", "n"])
    assert isinstance(piece.block, Term)
    assert isinstance(piece.naming, tuple)
    term = Term(piece.block.margins, borrowed(scale.reshape(rows, 1), by))
    piece = Piece(term, f"{piece.title}:{variable}", (*piece.naming, (None, (variable,))))
    labels = row_labels(source)
    return Design(rows, [piece], None, row_labels(by) if labels is None else labels)


def _margin_of(side: Any, name: str) -> tuple[Term[Array], str, Any] | None:
    """None if it has no columns, as a factor of one level with `drop_first`."""
    if isinstance(side, Design):
        _require_upright(side, name)
        match side._pieces_on_host():
            case []:
                return None
            case [Piece(Term(margins=[_]) as term, title, naming)]:
                return term, title, naming
    raise TypeError(f"{name} must be one factor or one indexed block; to multiply one by numbers, make it with by=")


def _common_rows(designs: Sequence[Design], names: Sequence[str]) -> tuple[int, Any]:
    """Their number, and their labels."""
    rows = designs[0]._rows
    for each, name in zip(designs, names, strict=True):
        if each._rows != rows:
            raise ValueError(f"{name} has {each._rows:,} rows, but {names[0]} has {rows:,}")
    origins = [origin_of(each._row_labels, name) for each, name in zip(designs, names, strict=True)]
    warn_if_misaligned(origins, ["n"] * len(designs))
    return rows, next((origin.container for origin in origins if origin), None)


def _as_codes(index: Any, name: str, levels: int) -> Array:
    if is_levelled(index):
        raise ValueError(f"{name} is categorical or text; pass its codes, with a row of basis for each category")
    codes = real_numbers(index, name)
    if codes.ndim != 1:
        raise ValueError(f"{name} must be one column, but has shape {codes.shape}")
    if len(codes) and codes.dtype.kind not in "iu":
        if np.isnan(codes).any():
            raise missing_values(name)
        raise ValueError(f"{name} must hold integers, in a type for integers, but reads as {codes.dtype}")
    if len(codes) and not 0 <= int(codes.min()) <= int(codes.max()) < levels:
        row = np.argmax((codes < 0) | (codes >= levels))
        raise ValueError(f"{name} is out of range, first in row {row:,}: basis has {levels:,} rows, counted from 0")
    return frozen(codes.astype(code_type(levels)))


def _as_matrix(array: Array, name: str) -> Array:
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be a matrix or a vector, but has shape {array.shape}")
    return array if array.ndim == 2 else array[:, None]


def names_of(column: object, argument: str, otherwise: str) -> tuple[str, str]:
    """In the names of columns, and in errors."""
    label = label_of(column)
    return (otherwise, argument) if label is None else (str(label), column_title(label, argument))


def _require_upright(matrix: Design, name: str) -> None:
    if matrix._transposed:
        raise ValueError(f"{name} is the transpose of a design, which cannot be a block of another")


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)
