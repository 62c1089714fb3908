"""A fit as a table of plain text."""

from rich.cells import cell_len

from gpu_linalg._fit.glm.result import GlmFit
from gpu_linalg.diagnostics._text import printable


def table_of(fit: GlmFit, most_rows: int) -> str:
    family = fit.family if isinstance(fit.family, str) else f"{fit.family[0]} ({fit.family[1]:g})"
    steps = f"{fit.iterations} iteration{'s' * (fit.iterations != 1)}"
    names = [printable(name) for name in fit.columns[:most_rows]]
    width = max(map(cell_len, ["column", *names]))
    lines = [
        f"{family} family, {fit.link} link: {'converged' if fit.converged else 'did not converge'} in {steps}",
        f"deviance {fit.deviance:.8g}, dispersion {fit.dispersion:.6g}, edf {fit.edf:.6g}",
        "",
        f"{'column':<{width}}{'coef':>15}{'std error':>15}",
    ]
    for name, coef, error, kept in zip(names, fit.coef, fit.std_errors, fit.kept, strict=False):
        numbers = f"{coef:>15.6g}{error:>15.6g}" if kept else f"{0:>15}{'dropped':>15}"
        lines.append(name + " " * (width - cell_len(name)) + numbers)
    if hidden := len(fit.columns) - len(names):
        lines.append(f"and {hidden:,} more, which print() shows")
    return "\n".join(lines)
