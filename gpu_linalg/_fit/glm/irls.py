"""Iteratively reweighted least squares: where it starts, which steps it takes, and when it stops."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpu_linalg._fit.glm.model import Settings
from gpu_linalg._fit.glm.rows import Guess
from gpu_linalg._fit.glm.steps import Passes, Point, Step, Stepper
from gpu_linalg._operands.protocol import Array

Ending = Literal["converged", "max_iter", "separation", "edge", "stuck"]
# Told of each step's number, its objective, and the share of the way that is done.
Reporter = Callable[[int, float, float], None]

_MOST_HALVINGS = 40
# A step is quick if it leaves the next this share of its own gain, or less.
_QUICK = 0.01
# From this width on, XᵀWX costs more than the extra steps that an older one takes.
_LEAST_WIDTH_TO_REUSE = 64
# Generous, as a share of what is summed.
_ROUNDING = 1e-13
# A change in the objective below this share of it is none to speak of.
_FLAT = 1e-8
# Shares of a step's greatest change in η that some row loses by: no more shows separation, and the second suggests it.
_SEPARATES, _MAY_SEPARATE = 1e-7, 1e-2
# As a share of the greatest |η|.
_ON_THE_EDGE = 1e-9
# The data say nothing of an η whose standard error is this many times its size.
_ADRIFT = 1e5


class Outcome(NamedTuple):
    coef: Array
    kept: Array
    inverse: Array
    deviance: float
    dispersion: float
    edf: float
    iterations: int
    ending: Ending
    running_off: list[int]  # the columns that separate


class Irls:
    def __init__(self, passes: Passes, columns: Sequence[str], settings: Settings, report: Reporter) -> None:
        self._passes, self._width, self._settings, self._report = passes, len(columns), settings, report
        self._model = model = settings.model
        self._rows, weight, total = passes("survey")
        if not self._rows:
            raise ValueError("glm: all the weights are zero, so there is nothing to fit")
        centre = total / weight
        self._guess = Guess(centre if centre and model.low < centre < model.high else 0.5)
        self._stepper = Stepper(passes, columns, settings, self._guess)
        self._iterations = 0

    def fit(self) -> Outcome:
        if (start := self._settings.start) is None:
            return self._outcome(*self._descend(self._first_point()))
        point, step, ending = self._descend(self._given_point(start))
        if ending == "stuck" and self._iterations < self._settings.max_iter:  # far off, where the weights vanish
            point, step, ending = self._descend(self._first_point())
        return self._outcome(point, step, ending)

    def _at(self, beta: Array) -> Point:
        deviance, descent = self._passes("descent", beta)
        penalised = self._stepper.penalised(beta)
        objective = deviance + float(beta @ penalised)
        return Point(beta, objective if math.isfinite(objective) else math.inf, descent - penalised)

    def _given_point(self, start: Array) -> Point:
        point = self._at(start)
        if point.objective < math.inf:
            self._stepper.by_cholesky(point, observed=False)
        else:
            self._stepper.find_dependent()
        if start[~self._stepper.kept].any():  # the other columns have to take over, as they do from the guess
            return self._first_point()
        if point.objective == math.inf:
            raise ValueError(f"glm: start gives means that are out of range for the {self._model.name} family")
        return point

    def _first_point(self) -> Point:
        self._iterations += 1
        point = self._from_guess(self._guess)
        if point.objective < math.inf:
            return point
        # The same Xβ in every row is in range, if the columns can make it and it allows for the offsets.
        level, (greatest, negated_least) = (
            float(self._model.link.of(self._guess.centre)),
            self._passes("offset_extremes"),
        )
        for target in dict.fromkeys([level + negated_least, level - greatest]):
            if (point := self._from_guess(self._guess._replace(target=target))).objective < math.inf:
                return point
        if not self._model.bounded:
            raise ValueError("glm: the deviance overflows; rescale y, the weights or the offset")
        raise ValueError(
            f"glm: found no coefficients whose means are in range for the {self._model.name} family and the "
            f"{self._model.link.name} link; pass some as start, add an intercept, or take another link"
        )

    def _from_guess(self, guess: Guess) -> Point:
        step = self._fresh_step(Point(guess, *self._passes("descent", guess)), observed=False)
        assert step is not None
        return self._at(step.change)

    def _fresh_step(self, point: Point, observed: bool) -> Step | None:
        stepper = self._stepper
        step = stepper.by_cholesky(point, True) if observed else None
        step = step or stepper.by_cholesky(point, False)
        return step if step is not None and math.isfinite(step.gain) else stepper.by_least_squares(point, observed)

    def _descend(self, point: Point) -> tuple[Point, Step | None, Ending]:
        """The last point, the step from it that was not taken, and why not."""
        settings, model = self._settings, self._model
        flat = max(settings.tol, _FLAT) * point.objective
        first_gain, last_gain, observed, met_edge = None, math.inf, False, False
        while True:
            # A step with this gain moves no coefficient by more than about `tol` of its standard error.
            enough = settings.tol**2 * point.objective / self._rows
            step = self._stepper.by_last_factor(point) if self._width >= _LEAST_WIDTH_TO_REUSE else None
            if step is None or not enough < step.gain <= _QUICK * last_gain < math.inf:
                step = self._fresh_step(point, observed)
            if step is None:
                return self._stuck(point)
            first_gain = step.gain if first_gain is None else first_gain
            self._report(self._iterations, point.objective, _share_done(first_gain, step.gain, enough))

            slow = step.gain > _QUICK * last_gain or last_gain == math.inf
            out_of_steps = self._iterations >= settings.max_iter
            resistance = self._resistance(point, step) if slow and (step.gain <= flat or out_of_steps) else 1.0
            if resistance <= _SEPARATES:
                return point, step, "separation"
            if step.gain <= enough and resistance > _MAY_SEPARATE:
                return point, step, "converged"
            if step.gain > last_gain / 4 and self._is_rounding(point, step):
                return point, step, "converged" if resistance > _MAY_SEPARATE else "separation"
            if out_of_steps:
                return point, step, "max_iter"
            if met_edge and self._is_on_edge(point):
                return point, step, "edge"
            following, whole, met_edge = self._search(point, step)
            if following is None:
                return (point, step, "converged") if self._is_rounding(point, step) else self._stuck(point)
            # Fisher's scoring is the safer far off, but near the end only Newton's own steps are sure to be quick.
            near = step.gain < point.objective / 10 and last_gain < math.inf
            observed = not model.canonical and not met_edge and ((observed and whole) or (slow and near))
            point, last_gain = following, step.gain
            self._iterations += 1

    def _stuck(self, point: Point) -> tuple[Point, Step | None, Ending]:
        """A long step may have separated the rows so far that no weight is left to show it."""
        outwards = Step(np.asarray(point.place), 0.0)
        separated = self._resistance(point, outwards) <= _SEPARATES
        return (point, outwards, "separation") if separated else (point, None, "stuck")

    def _search(self, point: Point, step: Step) -> tuple[Point | None, bool, bool]:
        """The point after the step, halved until it is better; whether that took none; whether it left the range."""
        change, beta = step.change, np.asarray(point.place)
        unsure = _FLAT * (point.objective + self._size(beta))
        met_edge = False
        for halvings in range(_MOST_HALVINGS):
            trial = self._at(beta + change)
            rise = trial.objective - point.objective
            # Where rounding may hide a fall, the slope still tells whether the step went too far.
            if rise <= 0 or (rise <= unsure and trial.descent @ change >= -0.9 * abs(point.descent @ change)):
                return trial, not halvings, met_edge
            met_edge |= rise == math.inf and self._model.bounded
            change = change / 2
        return None, False, met_edge

    def _size(self, beta: Array) -> float:
        """The weighted sum of squares of Xβ, were none of its terms to cancel."""
        return float(np.square(np.nansum(np.abs(beta) * self._stepper.sizes)))

    def _is_rounding(self, point: Point, step: Step) -> bool:
        beta = np.asarray(point.place)
        of_eta = _ROUNDING**2 * (self._size(beta) + self._passes("rounding", beta)[0])
        of_gradient = min(_ROUNDING**2 * self._stepper.inflation, _FLAT) * abs(point.objective)
        return bool(step.gain <= of_eta + of_gradient < math.inf)

    def _is_on_edge(self, point: Point, any_row: bool = False) -> bool:
        if not self._model.bounded:
            return False
        greatest, negated_gap = self._passes("margin", point.place, any_row)
        return bool(-negated_gap <= _ON_THE_EDGE * greatest)

    def _is_adrift(self, point: Point, inverse: Array) -> bool:
        """Whether some means have run so near to a limit of the link that no weight is left to hold them."""
        if not self._model.levels_off:
            return False
        if not np.isfinite(inverse).all():
            return True
        errors = np.sqrt(inverse.diagonal())
        mixture = np.sin(np.arange(1.0, len(errors) + 1) ** 2) / np.where(errors > 0, errors, math.inf)  # as if random
        change = inverse @ mixture
        change *= np.sqrt(abs(point.objective / self._rows / (mixture @ change)))  # about one standard error
        return bool(self._passes("reach", point.place, change)[0] > _ADRIFT)

    def _resistance(self, point: Point, step: Step) -> float:
        """From 0, if the step could be taken for ever with no row and no penalty the worse for it, to 1."""
        change, stepper = step.change, self._stepper
        if change @ stepper.penalised(change) > 1e-12 * stepper.penalty.diagonal.max(initial=0) * (change @ change):
            return 1.0
        moved, against = self._passes("runaway", point.place, change)
        return float(against / moved) if moved > 1e-3 else 1.0

    def _outcome(self, point: Point, step: Step | None, ending: Ending) -> Outcome:
        stepper, beta, running_off = self._stepper, np.asarray(point.place), []
        inverse = stepper.inverse(beta)
        edf = stepper.edf(beta, inverse)
        any_row = ending != "converged" or self._model.reaches_infinity
        if ending != "separation" and (self._is_on_edge(point, any_row) or self._is_adrift(point, inverse)):
            ending = "edge"
        elif ending == "converged" and np.isnan(inverse.diagonal()).any():
            ending = "stuck"
        if step is not None and ending == "separation":
            parts = np.abs(step.change) * np.sqrt(self._passes("information", self._guess, False)[0].diagonal())
            running_off = np.flatnonzero(parts > 1e-4 * parts.max()).tolist()
        # The last step is too short to change the covariance, but it doubles the digits of the coefficients.
        coef = beta + step.change if step is not None and ending == "converged" else beta
        deviance, pearson = self._passes("totals", coef)
        if not math.isfinite(deviance):
            coef, (deviance, pearson) = beta, self._passes("totals", beta)
        dispersion = 1.0
        if self._model.has_dispersion:
            dispersion = pearson / (self._rows - edf) if self._rows > edf else math.nan
        iterations = max(self._iterations, 1)
        return Outcome(
            coef, stepper.kept, inverse, max(deviance, 0.0), dispersion, edf, iterations, ending, running_off
        )


def _share_done(first: float, gain: float, enough: float) -> float:
    """By digits."""
    if gain <= enough:
        return 1.0
    return math.log(first / gain) / math.log(first / enough) if 0 < enough < gain < first < math.inf else 0.0
