"""Secrets are found in any spelling, however the text that holds them is cut up."""

import cProfile
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.common import airflow_config, connections
from slipstream.common.errors import SlipstreamError
from slipstream.common.masking import MaskedStream, Masker, searchable, secrets_in

AWKWARD = "Zq7 p@ss/\"wö'rd\\Zq7"


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        json.dumps,
        quote,
        quote_plus,
        shlex.quote,
        lambda text: repr(text.encode()),
        lambda text: repr(json.dumps({"key": text})),
        lambda text: quote_plus(json.dumps(text)),
        lambda text: f"{text[:7]}\r\n{text[7:]}",
    ],
)
def test_a_secret_is_masked_in_each_of_its_spellings(spell):
    masked = Masker([AWKWARD]).mask(f"before {spell(AWKWARD)} after")
    assert "Zq7" not in masked
    assert masked.startswith("before ") and masked.endswith(" after")


def test_short_and_trivial_values_are_not_masked():
    assert Masker(["abcd", "Airflow", "False", "  a    "]).mask("abcd Airflow False") == "abcd Airflow False"


def test_overlapping_secrets_leave_nothing_of_either():
    assert Masker(["abcdefg", "efghijk"]).mask("-abcdefghijk-") == "-***-"


def test_shortened_text_does_not_end_in_the_beginning_of_a_secret():
    assert Masker(["hunter2hunter"]).mask("it is hunter2", shortened=True) == "it is ***"


@given(
    st.lists(st.text("ab", min_size=5, max_size=9), min_size=1, max_size=3),
    st.lists(st.text("ab-", max_size=7), max_size=12),
)
def test_a_stream_hides_exactly_what_is_hidden_in_the_whole(secrets, pieces):
    text, stream = "".join(pieces), MaskedStream(Masker(secrets))
    hidden = {
        at + offset
        for secret in secrets
        for at in range(len(text))
        if text.startswith(secret, at)
        for offset in range(len(secret))
    }
    out = b"".join(stream.feed(piece.encode()) for piece in pieces) + stream.feed(b"", last=True)
    assert out.decode().replace("*", "") == "".join(c for at, c in enumerate(text) if at not in hidden)


@pytest.mark.parametrize("cut", range(1, 12))
def test_a_secret_that_is_broken_over_two_lines_shows_four_characters_at_most(cut):
    secret, stream = "ABCDEFGHIJKL", MaskedStream(Masker(["ABCDEFGHIJKL"]))
    out = stream.feed(f"{secret[:cut]}\n".encode()) + stream.feed(f"{secret[cut:]}\n".encode())
    assert out.decode() == (f"{secret[:cut]}\n***\n" if cut < 5 else "***\n")


def test_a_finished_line_is_not_held_back():
    assert MaskedStream(Masker(["secret"])).feed(b"it ends in s\n") == b"it ends in s\n"


def test_masked_json_is_json_and_otherwise_as_it_was():
    masker = Masker([AWKWARD, "123456"])
    assert masker.mask_json('{"a":  1.50, "b": "\\n"}') == '{"a":  1.50, "b": "\\n"}'
    masked = masker.mask_json(json.dumps({"a": [f"<{AWKWARD}>", 123456], AWKWARD: 1}))
    assert json.loads(masked) == {"a": ["<***>", "***"], "***": 1}


@given(
    st.lists(st.sampled_from(["a\n", 'q"', -1, 1.5, float("-inf"), None, [], {}]), max_size=5),
    st.integers(0, 450),
)
def test_a_secret_is_found_at_any_place_in_long_json(others, place):
    before, after = ["\n"] * place + others, others * 100
    masked = Masker([AWKWARD, "123456"]).mask_json(json.dumps([*before, AWKWARD, *after, -1234567]))
    assert masked == json.dumps([*before, "***", *after, "-***7"])


def test_only_what_lies_below_a_sensitive_key_is_a_secret():
    value = {"host": "open", "Api-Key": "one", "inner": json.dumps({"proxies": {"http": "two"}, "b": "open"})}
    assert set(secrets_in(json.dumps(value))) == {"one", "two"}


def test_the_environment_and_the_configuration_give_their_secrets():
    environment = {
        "AIRFLOW_VAR_PLAIN": "open",
        "AIRFLOW_VAR_MY_TOKEN": "one",
        "AIRFLOW_CONN_A": "postgres://me:tw%6F@host/db?api_key=three",
        "AIRFLOW_CONN_B": '{"password": "four"}',
        "AIRFLOW__CORE__FERNET_KEY": "five",
        "AIRFLOW__SECRETS__BACKEND": "open",
    }
    found = set(airflow_config.secrets_of(environment, {"database": {"sql_alchemy_conn": "x://a:six@h"}}))
    assert found == {"one", "two", "tw%6F", "three", "four", "five", "six", "x://a:six@h"}


def test_a_malformed_configuration_is_refused_without_quoting_it():
    with pytest.raises(
        SlipstreamError, match=r"^line 2 of a.cfg is not a `key = value` within a \[section\]$"
    ):
        airflow_config.parse(b"[core]\nhunter2\n", "a.cfg")


@given(
    st.fixed_dictionaries(
        {
            "conn_type": st.sampled_from(["postgres", "google_cloud_platform"]),
            "host": st.sampled_from(["db", "https://example.com", "/var/Run"]),
            "login": st.text(min_size=1),
            "password": st.text(min_size=1),
            "schema": st.text(),
            "port": st.none() | st.integers(1, 65535),
            "extra": st.none() | st.dictionaries(st.text("abc"), st.text() | st.integers()).map(json.dumps),
        }
    )
)
def test_a_connection_survives_its_uri(fields):
    assert connections.fields_of(connections.uri_of(fields)) == fields


@given(
    st.lists(st.text("ab", min_size=5, max_size=9), min_size=1, max_size=8),
    st.text("ab-", max_size=30),
    st.sampled_from([0, 65_530]),
)
def test_secrets_that_are_added_between_searches_are_all_found(secrets, text, padding):
    masker = Masker()
    for number, secret in enumerate(secrets, 1):
        masker.add([secret])
        assert masker.found_in(b"-" * padding + text.encode()) == {s for s in secrets[:number] if s in text}


def test_a_secret_is_found_at_any_place_among_very_many():
    masker = Masker(f"{number:05}x" for number in range(3000))
    for padding in range(65_528, 65_538):
        assert masker.mask("-" * padding + "02999x") == "-" * padding + "***"


@pytest.mark.parametrize(
    "spell", ["{:05x}-token".format, "token-{}".format, lambda n: "token" + "ab"[n % 2] * 2 + str(n)]
)
def test_the_work_of_masking_is_linear_in_the_number_of_secrets(spell):
    def calls(count):
        masker, profile = Masker(), cProfile.Profile()
        stream = MaskedStream(masker)
        with profile:
            for number in range(count):
                masker.add([spell(number)])
                assert stream.feed(f"it is {spell(number)}.\n".encode()) == b"it is ***.\n"
                stream.feed(b"token-x\n")
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(400) < 6 * calls(100)


def test_a_secret_is_found_in_json_with_optional_escapes():
    assert Masker(["a&b/c-d"]).found_in(searchable(r'{"k": "a\u0026b\/c-d"}')) == {"a&b/c-d"}
