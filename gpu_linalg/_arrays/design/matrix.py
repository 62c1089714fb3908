"""The design that users hold."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NoReturn, Self

import numpy as np

from gpu_linalg._arrays.design.holding import held_blocks, send_up
from gpu_linalg._arrays.design.joining import joined
from gpu_linalg._arrays.design.naming import Columns
from gpu_linalg._arrays.design.pieces import Piece
from gpu_linalg._arrays.design.tables import Recipe, as_table, follow_recipe
from gpu_linalg._arrays.identity import ComparedByIdentity
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._arrays.transfer_events import Upload
from gpu_linalg._operands.containers import in_memory
from gpu_linalg._operands.design.blocks import Block, Margin, SparseRows, Term, put_together
from gpu_linalg._operands.design.expanding import expanded
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.labels import row_labels
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._ops.matmul import matmul


class Design(Blocks, ComparedByIdentity):
    """A design matrix that is kept as blocks of columns (numbers, factors, splines, sparse), and never expanded.

    It is made by `design`, `factor`, `indexed`, `tensor` and `hstack`. Products take it in place of a matrix, and give
    what they give for its `toarray()`. ``X @ a`` and ``a @ X`` are `matmul`. `resident` and `asarray` keep it on the
    GPUs, until `close` or the end of a ``with`` block.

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

    @property
    def devices(self) -> tuple[int, ...]:
        """The ordinal of each worker that holds rows; empty while the design is on the host alone."""
        return part.devices if (part := self._held_rows()) is not None else ()

    def close(self) -> None:
        """Free a resident design's device memory and end its loans. Otherwise, or a second time, it does nothing.

        Examples
        --------
        >>> import numpy as np
        >>> import gpu_linalg as gl
        >>> x = np.ones((3, 2))
        >>> gl.resident(gl.design(x)).close()
        >>> x.flags.writeable
        True
        """
        with ExitStack() as closing:
            for part in self._parts:
                if isinstance(part, Resident):
                    closing.callback(part.close)

    def __enter__(self) -> Self:
        if (part := self._held_rows()) is not None:
            part.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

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

    # So that code which reads any result of `resident` or `asarray` need not ask what it was made from.
    numpy = toarray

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
        return Design(table.rows, joined(pieces), self._recipes, row_labels(data), self._transposed)

    def __matmul__(self, other: Matrixlike) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Matrixlike) -> Any:
        return matmul(other, self)

    def matvec(self, v: Matrixlike) -> Any:
        """Compute Xv. With `rmatvec` and `rmatmat`, it is what `scipy.sparse.linalg.aslinearoperator` looks for.

        Parameters
        ----------
        v : array_like
            It has an entry for each column of X.

        Returns
        -------
        ndarray

        Raises
        ------
        ValueError
            If the shapes do not fit.

        Examples
        --------
        >>> import gpu_linalg as gl
        >>> gl.factor(["a", "b", "a"]).matvec([1.0, 2.0])
        array([1., 2., 1.])
        """
        return matmul(self, v)

    def rmatvec(self, v: Matrixlike) -> Any:
        """Compute Xᵀv.

        Parameters
        ----------
        v : array_like
            It has an entry or a row for each row of X.

        Returns
        -------
        ndarray

        Raises
        ------
        ValueError
            If the shapes do not fit.

        Examples
        --------
        >>> import gpu_linalg as gl
        >>> gl.factor(["a", "b", "a"]).rmatvec([1.0, 2.0, 3.0])
        array([4., 2.])
        """
        return matmul(self.T, v)

    rmatmat = rmatvec

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            f"a design of shape {self.shape} is never expanded unasked; multiply it with gpu_linalg.matmul, "
            f"or call its toarray(), which takes {8 * self._rows * self._width:,} bytes"
        )

    def __repr__(self) -> str:
        part = self._held_rows()
        place = "" if part is None else "closed, " if part._store.closed else f"devices={self.devices}, "
        return f"Design(shape={self.shape}, nbytes={self.nbytes:,}, {place}columns={self.columns})"

    def __getstate__(self) -> dict[str, Any]:
        """Plain tuples and arrays, so that a pickle names nothing private."""
        pieces = [(_as_tuples(block), title, naming) for block, title, naming in self._pieces_on_host()]
        state = {"rows": self._rows, "pieces": pieces, "recipes": self._recipes, "transposed": self._transposed}
        return state if (part := self._held_rows()) is None else {**state, "held as": type(part)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        pieces = [Piece(_from_tuples(block), title, naming) for block, title, naming in state["pieces"]]
        if kind := state.get("held as"):  # it goes to a device with the first call that takes it there
            pieces = _held_pieces(kind, state["rows"], pieces, copy=False)
        Design.__init__(self, state["rows"], pieces, state["recipes"], None, state["transposed"])

    def _column_names(self) -> Sequence[str]:
        return self.columns

    def _held_as(
        self, kind: type[Resident], copy: bool, dtype: Any, lend: bool = True, upload: Upload | None = None
    ) -> "Design":
        if dtype is not None and np.dtype(dtype) != self.dtype:
            raise TypeError(f"a design's products are float64, so it cannot be resident as {np.dtype(dtype)}")
        if kind._keeps_rows and isinstance(self._held_rows(), kind) and not copy:
            return self
        pieces = _held_pieces(kind, self._rows, self._pieces_on_host(), copy, lend)
        held = Design(self._rows, pieces, self._recipes, self._row_labels, self._transposed)
        try:
            send_up(held, upload or Upload())
        except BaseException:
            held.close()
            raise
        return held

    def _held_rows(self) -> Resident | None:
        """One of its parts along the rows, if it is resident."""
        rows = [part for part, along in zip(self._parts, self._alongs, strict=True) if along == "rows"]
        return rows[0] if rows and isinstance(rows[0], Resident) else None

    def _pieces(self, parts: Sequence[Any] | None = None) -> list[Piece]:
        blocks = put_together(self._form, self._parts if parts is None else parts)
        return list(map(Piece, blocks, self._names, self._namings))

    def _pieces_on_host(self) -> list[Piece]:
        return self._pieces([part.numpy() if isinstance(part, Resident) else part for part in self._parts])


def _held_pieces(
    kind: type[Resident], rows: int, pieces: Sequence[Piece], copy: bool, lend: bool = True
) -> list[Piece]:
    blocks = held_blocks(kind, rows, [piece.block for piece in pieces], copy, lend) if pieces else []
    return [piece._replace(block=block) for piece, block in zip(pieces, blocks, strict=True)]


def _as_tuples(block: Block[Array]) -> tuple[Any, ...]:
    if isinstance(block, SparseRows):
        return "sparse", *block
    return "term", tuple(map(tuple, block.margins)), block.numbers, block.columns


def _from_tuples(block: tuple[Any, ...]) -> Block[Array]:
    kind, *fields = block
    if kind == "sparse":
        return SparseRows(*fields)
    return Term(tuple([Margin(*margin) for margin in fields[0]]), *fields[1:])
