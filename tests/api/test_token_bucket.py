from hypothesis import given
from hypothesis import strategies as st

from slipstream.api.auth.login_throttle import TokenBucket


@given(st.integers(1, 10), st.integers(1, 30), st.lists(st.integers(0, 40), max_size=80))
def test_it_allows_what_a_bucket_of_that_size_would(burst, refill, pauses):
    token_bucket, now, credit = TokenBucket(burst, refill), 0, burst * refill
    for pause in pauses:
        now, credit = now + pause, min(credit + pause, burst * refill)
        assert token_bucket.seconds_to_wait("key", now) == max(0, refill - credit)
        assert token_bucket.seconds_to_wait("other", now) == 0
        if credit >= refill:
            token_bucket.spend("key", now)
            credit -= refill


def test_it_forgets_the_keys_that_were_spent_longest_ago():
    token_bucket = TokenBucket(1, 60, keys_at_most=3)
    for key in "abcad":
        token_bucket.spend(key, 0)
    assert [key for key in "abcd" if token_bucket.seconds_to_wait(key, 0)] == ["a", "c", "d"]
