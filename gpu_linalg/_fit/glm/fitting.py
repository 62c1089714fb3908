"""A fit from its passes to its result, with what it tells the user on the way."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpu_linalg._caller import caller
from gpu_linalg._fit.glm.arguments import Problem
from gpu_linalg._fit.glm.irls import Irls, Outcome, Reporter
from gpu_linalg._fit.glm.result import GlmFit
from gpu_linalg._fit.glm.steps import Passes
from gpu_linalg._fit.wls.errors import _named
from gpu_linalg._loading import load


def fitted(passes: Passes, problem: Problem, progress: bool) -> GlmFit:
    model = problem.settings.model
    with _reporter(progress) as report:
        outcome = Irls(passes, problem.columns, problem.settings, report).fit()
    if outcome.ending != "converged":
        warnings.warn(f"glm did not converge: {_cause(outcome, problem.columns)}", stacklevel=caller()[2])
    covariance = outcome.inverse
    if outcome.dispersion != 1:
        covariance = covariance * outcome.dispersion
    return GlmFit(
        family=model.name,
        link=model.link.name,
        columns=list(problem.columns),
        coef=outcome.coef,
        kept=outcome.kept,
        covariance=covariance,
        deviance=outcome.deviance,
        dispersion=outcome.dispersion,
        edf=outcome.edf,
        iterations=outcome.iterations,
        converged=outcome.ending == "converged",
        _recipes=problem.recipes,
    )


def _cause(outcome: Outcome, columns: Sequence[str]) -> str:
    match outcome.ending:
        case "separation":
            return (
                f"separation. Some responses are predicted perfectly by {_named(outcome.running_off, columns)}, so "
                "the data set no bound on some coefficients. Drop or merge such columns, or give them a penalty"
            )
        case "edge":
            return (
                "some means have reached the edge of what the family and the link allow, so the coefficients may not "
                "be the best and the standard errors do not hold. Take another link, such as the default"
            )
        case "stuck":
            return "no step lowers the deviance any further. Try another start or link, or a penalty"
    return f"it reached max_iter={outcome.iterations}. Raise that, or pass the coefficients as start to go on"


@contextmanager
def _reporter(progress: bool) -> Iterator[Reporter]:
    if not progress:
        yield lambda step, objective, done: None
        return
    rich, console = load("rich.progress"), load("rich.console").Console(stderr=True)
    columns = "glm", rich.BarColumn(), "{task.description}", rich.TimeElapsedColumn()
    # Drawn at each step, so it needs no thread, and the program's streams stay its own.
    with rich.Progress(
        *columns, console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    ) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda step, objective, done: bar.update(
            task, completed=done, description=f"step {step}, objective {objective:.9g}", refresh=True
        )
