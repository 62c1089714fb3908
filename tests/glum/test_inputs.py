"""What glum itself would fit without a word is refused, and what means something to it is not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpu_linalg.glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV
from tests.inputs.containers import Variable
from tests.support.samples import normal

ARGUMENTS = {"X": normal(12, 2), "y": np.arange(12.0) % 2, "sample_weight": np.arange(1.0, 13), "offset": normal(12)}
FAULTS = {
    "masked": (lambda a: np.ma.masked_equal(a, a.max()), "masked"),
    "masked-rows": (lambda a: list(np.ma.masked_equal(a, a.max())), "masked"),
    "masked-variable": (lambda a: Variable(np.ma.masked_equal(a, a.max())), "masked"),
    "dates": (lambda a: a.astype("datetime64[s]"), "dates"),
    "durations": (lambda a: a.astype("timedelta64[s]"), "durations"),
}


@pytest.mark.parametrize("estimator", [GeneralizedLinearRegressor, GeneralizedLinearRegressorCV])
@pytest.mark.parametrize("fault", FAULTS)
def test_masks_dates_and_durations_are_refused_by_name(estimator, fault):
    spoil, cause = FAULTS[fault]
    for name, array in ARGUMENTS.items():
        with pytest.raises(ValueError, match=f"^{name} .*{cause}"):
            estimator().fit(**ARGUMENTS | {name: spoil(array)})


def test_a_response_that_glum_reads_as_numbers_is_left_to_it():
    def fitted(y):
        return GeneralizedLinearRegressor(family="binomial", alpha=0.1).fit(ARGUMENTS["X"], y).coef_

    y = pd.Series(ARGUMENTS["y"])
    for written in (y.astype("category"), y.astype(str), np.ma.masked_array(y)):
        assert_allclose(fitted(written), fitted(y))
