from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook, WebhookVerificationError

from slipstream.common.errors import InvalidError
from slipstream.core import webhooks as rules

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
DAY, NO_WAIT = timedelta(days=1), timedelta()
secrets = st.binary(min_size=24, max_size=64).map(rules.secret_of)


@given(st.randoms(use_true_random=True))
def test_retries_back_off_and_end_just_after_a_day(random):
    times = [NOON]
    while at := rules.next_attempt_at(len(times), NOON, times[-1], NO_WAIT, random.random()):
        assert 0.75 <= (at - times[-1]).total_seconds() / min(2 ** (len(times) - 1), 3600) <= 1.25
        times.append(at)
    assert times[-2] < NOON + DAY <= times[-1] and 30 <= len(times) <= 45


@given(st.integers(1, 2**31), st.timedeltas(NO_WAIT, DAY))
def test_a_retry_is_never_before_retry_after_and_always_has_jitter(failures, asked):
    earliest, latest = (rules.next_attempt_at(failures, NOON, NOON, asked, chance) for chance in (0, 1))
    assert NOON + asked <= earliest < latest <= NOON + asked + timedelta(minutes=75)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        ("Mon, 02 Mar 2026 12:05:00 GMT", 300),
        ("Mon Mar  2 12:05:00 2026", 300),
        ("Sun, 01 Mar 2026 12:00:00 GMT", 0),
        ("9" * 5000, 86400),
        *((header, 0) for header in ("", "-5", "soon", "nan")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert rules.read_retry_after(header, NOON) == timedelta(seconds=seconds)


@given(st.lists(secrets, min_size=3, max_size=3, unique_by=lambda secret: secret[:30]), st.text())
def test_an_old_secret_signs_for_a_day(made, text):
    now, (expired, old, new) = datetime.now(UTC), made
    endpoint = rules.Endpoint("", expired).rotated(old, now - DAY).rotated(new, now - DAY / 2)
    headers = endpoint.signed_headers("msg_1", now, text.encode())
    signatures = [Webhook(secret).sign("msg_1", now, text) for secret in (new, old)]
    assert headers["webhook-signature"].split() == signatures
    with pytest.raises(WebhookVerificationError):
        Webhook(expired).verify(text, headers)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://example.com/a", "https://example.com/a"),
        ("http://ada:p%40ss@[::1]:81/a?sig=abc&bare", "http://***@[::1]:81/a?sig=***&***"),
        ("https://a-token@example.com", "https://***@example.com"),
    ],
)
def test_a_url_is_shown_without_credentials(url, shown):
    assert rules.masked_url(rules.checked_url(url)) == shown


@pytest.mark.parametrize(
    "url",
    [
        *("", "example.com", "ftp://example.com", "file:///x", "http://", "http://a..b", "http://[::1"),
        *("http://a:0", "http://a:99999", "http://a/b c", "http://a/\n", "http://a\\@b", "http://a/#b"),
        "http://***@example.com",
    ],
)
def test_other_urls_are_refused(url):
    with pytest.raises(InvalidError, match=r"^url: "):
        rules.checked_url(url)
