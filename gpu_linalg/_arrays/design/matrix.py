"""The design that users hold."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from gpu_linalg._arrays.design.naming import Columns
from gpu_linalg._arrays.design.pieces import Piece
from gpu_linalg._arrays.design.tables import Recipe, as_table, follow_recipe
from gpu_linalg._arrays.identity import ComparedByIdentity
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._operands.containers import in_memory
from gpu_linalg._operands.design.blocks import Along, Block, Margin, SparseRows, Term, put_together
from gpu_linalg._operands.design.expanding import expanded
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.labels import row_labels
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._ops.matmul import matmul


class Design(Blocks, ComparedByIdentity):
    """A design matrix that is kept as blocks of columns (numbers, factors, splines, sparse), and never expanded.

    It is made by `design`, `factor`, `indexed`, `tensor` and `hstack`. Products take it in place of a matrix, and give
    what they give for its `toarray()`. ``X @ a`` and ``a @ X`` are `matmul`.

    Parameters
    ----------
    rows, pieces, recipes, row_labels, transposed
        For the library's own use.

    Attributes
    ----------
    shape, ndim
        As for the matrix.

    Raises
    ------
    TypeError
        In arithmetic, or in `numpy.asarray`, which would expand it. Use `toarray`.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> X = gl.hstack([[30.0, 40.0, 50.0], gl.factor(["north", "south", "north"])])
    >>> X.shape, X.columns
    ((3, 3), ['x0', 'factor[north]', 'factor[south]'])
    """

    # Makes `array @ design` come here.
    __array_ufunc__ = None
    _noun = "a design"
    _how_to_read = "test the values that its toarray() returns"

    def __init__(
        self,
        rows: int,
        pieces: Iterable[Piece],
        recipes: tuple[Recipe, ...] | None = None,
        row_labels: Any = None,
        transposed: bool = False,
    ) -> None:
        kept = [piece for piece in pieces if piece.block.width]
        super().__init__(rows, [piece.block for piece in kept], [piece.title for piece in kept], transposed)
        self._namings, self._recipes, self._row_labels = [piece.naming for piece in kept], recipes, row_labels
        self._transpose: Design | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return (self._width, self._rows) if self._transposed else (self._rows, self._width)

    @property
    def ndim(self) -> int:
        return 2

    @property
    def dtype(self) -> np.dtype[Any]:
        """float64, the type of its products, whatever its blocks are kept in."""
        return np.dtype(np.float64)

    @property
    def nbytes(self) -> int:
        """The bytes of its codes, bases and numbers, borrowed ones included."""
        return sum([int(part.nbytes) for part in self._parts])

    @property
    def columns(self) -> Sequence[str]:
        """The name of each coefficient, such as ``age`` or ``region[north]``. `T` has the same ones."""
        return Columns(self._namings)

    @property
    def T(self) -> "Design":
        """The transpose, which shares its blocks."""
        if self._transpose is None:  # kept, as a loop asks for it at every step
            self._transpose = Design(self._rows, self._pieces(), self._recipes, self._row_labels, not self._transposed)
        return self._transpose

    def toarray(self) -> Array:
        """Expand it, at eight bytes for each entry.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> import gpu_linalg as gl
        >>> gl.factor(["b", "a", "b"]).toarray()
        array([[0., 1.],
               [1., 0.],
               [0., 1.]])
        """
        dense = expanded([piece.block for piece in self._pieces_on_host()], self._rows)
        return dense.T if self._transposed else dense

    def transform(self, new_table: Any) -> "Design":
        """Make the same columns, with the same levels, of other rows.

        Parameters
        ----------
        new_table : pandas, polars or Arrow table
            Its columns are found by name, and the rest are ignored.

        Returns
        -------
        Design

        Raises
        ------
        ValueError
            If a column is absent, or has a missing value or an unseen level.
        TypeError
            If `new_table` is no table, or this design did not come from tables alone.

        Examples
        --------
        >>> import pandas as pd
        >>> import gpu_linalg as gl
        >>> X = gl.design(pd.DataFrame({"age": [30, 40], "region": ["north", "south"]}))
        >>> X.transform(pd.DataFrame({"region": ["south"], "age": [55]})).toarray()
        array([[55.,  0.,  1.]])
        """
        if self._recipes is None:
            raise TypeError(
                "this design did not come from tables alone; build the new one as you did it, giving levels"
            )
        data = in_memory(new_table, "new_table")
        if (table := as_table(data)) is None:
            raise TypeError(f"new_table must be a pandas, polars or Arrow table, not {type(data).__name__}")
        pieces = [piece for recipe in self._recipes for piece in follow_recipe(recipe, table, "new_table")]
        return Design(table.rows, pieces, self._recipes, row_labels(data), self._transposed)

    def __matmul__(self, other: Matrixlike) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Matrixlike) -> Any:
        return matmul(other, self)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            f"a design of shape {self.shape} is never expanded unasked; its toarray() does that, "
            f"in {8 * self._rows * self._width:,} bytes"
        )

    def __repr__(self) -> str:
        return f"Design(shape={self.shape}, nbytes={self.nbytes:,}, columns={self.columns})"

    def __getstate__(self) -> dict[str, Any]:
        """Plain tuples and arrays, so that a pickle names nothing private."""
        pieces = [(_as_tuples(block), title, naming) for block, title, naming in self._pieces_on_host()]
        return {"rows": self._rows, "pieces": pieces, "recipes": self._recipes, "transposed": self._transposed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        pieces = [Piece(_from_tuples(block), title, naming) for block, title, naming in state["pieces"]]
        Design.__init__(self, state["rows"], pieces, state["recipes"], None, state["transposed"])

    def _with_parts(self, change: Callable[[Any, Along], Any]) -> "Design":
        """The same design, with each part changed once."""
        parts = [change(part, along) for part, along in zip(self._parts, self._alongs, strict=True)]
        return Design(self._rows, self._pieces(parts), self._recipes, self._row_labels, self._transposed)

    def _pieces(self, parts: Sequence[Any] | None = None) -> list[Piece]:
        blocks = put_together(self._form, self._parts if parts is None else parts)
        return list(map(Piece, blocks, self._names, self._namings))

    def _pieces_on_host(self) -> list[Piece]:
        return self._pieces([part.numpy() if isinstance(part, Resident) else part for part in self._parts])


def _as_tuples(block: Block[Array]) -> tuple[Hashable, ...]:
    if isinstance(block, SparseRows):
        return "sparse", *block
    return "term", tuple(map(tuple, block.margins)), block.numbers, block.columns


def _from_tuples(block: tuple[Any, ...]) -> Block[Array]:
    kind, *fields = block
    if kind == "sparse":
        return SparseRows(*fields)
    return Term(tuple([Margin(*margin) for margin in fields[0]]), *fields[1:])
