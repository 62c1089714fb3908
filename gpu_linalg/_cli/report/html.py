"""A report as one page that needs no other file, script or network."""

import re

from gpu_linalg._cli.report.plots import escaped, size_against_time, timeline
from gpu_linalg._cli.report.tables import Result, Table, overview, tables
from gpu_linalg.diagnostics._plot_data import PlotData

# The routes' colours stay apart for colour-blind readers.
_STYLE = """
:root { color-scheme: light dark; --rule: #8884; --faint: color-mix(in srgb, CanvasText 68%, Canvas); }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: 0; }
h2 { font-size: 1.15rem; margin: 2rem 0 .4rem; }
p { margin: .3rem 0; overflow-wrap: anywhere; }
.note { color: var(--faint); font-size: .9rem; }
.warning { border-left: 3px solid #d55e00; padding-left: .6rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .25rem .6rem; border-bottom: 1px solid var(--rule); }
.figure { text-align: right; white-space: nowrap; width: 5.5rem; font-variant-numeric: tabular-nums; }
svg { width: 100%; min-width: 40rem; font-size: 13px; }
svg text { fill: var(--faint); }
svg line { stroke: var(--rule); }
.cpu { fill: #2b8cce; } .gpu { fill: #e69f00; } .mixed { fill: #cc4fa0; } .none { fill: #888; }
"""


def _paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escaped(text)}</p>'


def _with_code(text: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escaped(text))


def _table(table: Table) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        styles = (' class="figure"' if index in table.figures else "" for index in range(len(cells)))
        items = (f"<{tag}{style}>{_with_code(cell)}</{tag}>" for style, cell in zip(styles, cells, strict=True))
        return f"<tr>{''.join(items)}</tr>"

    body = "\n".join(row("td", cells) for cells in table.rows)
    return (
        f'<h2>{escaped(table.title)}</h2>\n<div class="scroll"><table><thead>{row("th", table.header)}</thead>\n'
        f"<tbody>{body}</tbody></table></div>{''.join(_paragraph(note, 'note') for note in table.notes)}"
    )


def _plot(title: str, caption: str, svg: str) -> str:
    return f'<h2>{title}</h2>\n{_paragraph(caption, "note")}<div class="scroll">{svg}</div>' if svg else ""


def render(result: Result, plots: PlotData) -> str:
    sections = [_table(table) for table in tables(result)]
    leading = bool(result["advice"]) + bool(result["by_process"])
    sections[leading:leading] = [
        _plot("Timeline", "When each operation ran. A paler bar was idle part of the time.", timeline(plots)),
        _plot("Size against time", "A larger dot stands for more calls.", size_against_time(plots)),
    ]
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            f"<title>gpu-linalg report</title><style>{_STYLE}</style></head><body>",
            "<h1>gpu-linalg report</h1>",
            _paragraph(", ".join(result["logs"]), "note"),
            *map(_paragraph, overview(result)),
            *(_paragraph(warning, "warning") for warning in result["warnings"]),
            *sections,
            "</body></html>\n",
        ]
    )
