from tests.chaos.ordeal import undergo
from tests.chaos.site import FAULTS


def test_the_promises_hold_under_faults_of_every_kind():
    figures, complaints = undergo(seed=1, faults=len(FAULTS))
    assert not complaints
    assert figures["tries"] > 50 and figures["clears"]
