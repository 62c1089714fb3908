"""One chart: every ratio that has a target, a line for each kind of work."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.results import LIBRARY, Row, digits

# (section, the figure's label, the line's name)
_LINES = (
    ("statsmodels", "against statsmodels", "drop-in fits, GPU\nagainst statsmodels"),
    ("statsmodels", "on the CPU against statsmodels", "drop-in fits, CPU\nagainst statsmodels"),
    ("sklearn", "against scikit-learn", "drop-in fits, GPU\nagainst scikit-learn"),
    ("sklearn", "on the CPU against scikit-learn", "drop-in fits, CPU\nagainst scikit-learn"),
    ("glm", "against glum", "glm with factors, GPU and CPU\nagainst glum"),
    ("gram-resident", "against CuPy", "gram, resident\nagainst CuPy"),
    ("warm", "against CuPy", "warm calls, X resident\nagainst CuPy"),
    ("gram", "against CuPy", "gram, NumPy to NumPy\nagainst CuPy"),
    ("crossprod", "against CuPy", "crossprod, NumPy to NumPy\nagainst CuPy"),
    ("matmul", "against the best of CuPy, PyTorch, nvmath", "matmul, NumPy to NumPy\nagainst CuPy, PyTorch, nvmath"),
    ("solves-batches", "against the best of SciPy, CuPy", "triangular solves\nagainst SciPy, CuPy"),
    ("solves-batches", "against the best of NumPy, CuPy", "batched products\nagainst NumPy, CuPy"),
    ("solves-batches", "against PyTorch CPU", "batched products\nagainst PyTorch on the CPU"),
    ("irls", "against CuPy, resident", "Poisson fit, X and y on the GPU\nagainst CuPy"),
    ("irls", "against CuPy", "Poisson fit from NumPy\nagainst CuPy"),
    ("irls-cpu", "against NumPy", "Poisson fit, all CPU cores\nagainst NumPy"),
    ("irls-cpu-2", "against NumPy", "Poisson fit, two CPU cores\nagainst NumPy"),
    ("designs", "against tabmat", "designs, GPU and CPU\nagainst tabmat"),
    ("cpu", "against tabmat", "gram, all CPU cores\nagainst tabmat"),
    ("cpu", "against NumPy", "gram, all CPU cores\nagainst NumPy"),
    ("cpu-2", "against tabmat", "gram, two CPU cores\nagainst tabmat"),
    ("cpu-2", "against NumPy", "gram, two CPU cores\nagainst NumPy"),
)


def draw(rows: list[Row], hardware: str, path: Path) -> None:
    lines = {name: values for section, label, name in _LINES if (values := _ratios(rows, section, label))}
    if not lines:
        raise ValueError("the results hold no comparison with a peer")

    canvas = Figure(figsize=(8, 1.6 + 0.45 * len(lines)), layout="constrained")
    axes = canvas.subplots()
    for position, values in enumerate(lines.values()):
        low, high = min(values), max(values)
        axes.plot([low, high], [position] * 2, color="#b9d3ea", linewidth=9, solid_capstyle="round")
        axes.plot(values, [position] * len(values), "o", color="#14568f", markersize=4.5)
        text = f"{digits(low)}×" if len(values) == 1 else f"{digits(low)} to {digits(high)}×"
        axes.annotate(text, (high, position), xytext=(10, 0), textcoords="offset points", va="center", fontsize=9)
    everything = [value for values in lines.values() for value in values]
    axes.axvline(1, color="#555555", linewidth=1, zorder=1)
    axes.set(xscale="log", xlim=(min(1, *everything) / 1.3, max(1, *everything) * 2.5), ylim=(len(lines) - 0.5, -0.5))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(range(len(lines)), list(lines), fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("The best named peer's time over ours; a dot for each case", fontsize=9)
    axes.set_title(hardware, fontsize=8, color="#555555", loc="left", parse_math=False)
    canvas.suptitle(f"How many times faster {LIBRARY} is, in float64")
    # A fixed salt and no date: the same results give the same file.
    with mpl.rc_context({"svg.hashsalt": LIBRARY, "svg.fonttype": "none"}):
        canvas.savefig(path, metadata={"Date": None})


def _ratios(rows: list[Row], section: str, label: str) -> list[float]:
    # A row without a route is a mean, or work that the library did not route.
    timed = (row for row in rows if row.section == section and row.route and not row.errors)
    return [figure.value for row in timed for figure in row.figures if figure.label == label and figure.value]
