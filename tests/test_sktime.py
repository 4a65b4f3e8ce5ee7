import pytest


@pytest.mark.slow
def test_the_forecaster_passes_sktimes_own_checks():
    checks = pytest.importorskip("sktime.utils.estimator_checks")
    from jts.sktime import JTSForecaster

    assert set(checks.check_estimator(JTSForecaster, verbose=False).values()) == {"PASSED"}
