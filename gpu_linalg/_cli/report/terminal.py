"""Prints a report as tables."""

from rich import box
from rich.console import Console
from rich.table import Table

from gpu_linalg._cli.report.tables import Result, overview, tables
from gpu_linalg.diagnostics._text import printable

_UNWRAPPED = 10_000  # in a pipe or a file, a row stays on one line, for grep


def show(result: Result) -> None:
    # A log's text is shown as it is, never read as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    with console.capture() as captured:
        console.print("\n".join(overview(result)))
        for table in tables(result):
            grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for index, name in enumerate(table.header):
                figure = index in table.figures
                grid.add_column(name, justify="right" if figure else "left", no_wrap=figure, overflow="fold")
            for row in table.rows:
                grid.add_row(*map(printable, row))
            console.print(f"\n{table.title}", style="bold")
            console.print(grid)
            for note in table.notes:
                console.print(printable(note), style="dim")
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
