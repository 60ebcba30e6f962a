import pytest

from tests.chaos.chaos_run import run_chaos


@pytest.mark.parametrize(
    "celery", [False, pytest.param(True, marks=[pytest.mark.large, pytest.mark.timeout(600)])]
)
def test_the_promises_hold_under_faults_of_every_kind(celery):
    figures, violations = run_chaos(seed=1, celery=celery)
    assert not violations
    assert figures["tries"] > 50 and figures["clears"]
    assert figures["on a full disk"] or "fill_disk" not in figures
