"""A masked value that is edited and sent back gets its secrets in the right places, or is refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.common.errors import InvalidError
from slipstream.common.masked_values import restored, restored_note, shown
from slipstream.common.masking import Masker

mask = Masker(["known-secret"]).mask
EU, US = {"host": "eu", "password": "pw-eu"}, {"host": "us", "password": "pw-us"}
eu, us = EU | {"password": "***"}, US | {"password": "***"}


def saved(old, new):
    old, new = (one if isinstance(one, str) else json.dumps(one) for one in (old, new))
    return restored("value", new, old, shown(mask, old, sensitive=False), sensitive=False)


def test_only_the_secrets_differ_in_what_is_shown_and_in_what_is_saved():
    old = '{\n\t"z":1.10, "big": 1e400 ,"é":"\\u00e9",\r\n "token":  %s, "url": "a://%s@b", "on": true}\n'
    real, seen = old % ("12345678901234567890.50", "known-secret"), old % ('"***"', "***")
    assert shown(mask, real, sensitive=False) == seen
    assert saved(real, seen.replace("true", "0")) == real.replace("true", "0")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([EU, US], [us, eu], [US, EU]),
        ([EU, US], [us], [US]),
        (
            [EU, US],
            [{"host": "asia", "password": "new"}, eu, us],
            [{"host": "asia", "password": "new"}, EU, US],
        ),
        (
            [EU, US],
            [us | {"user": "me"}, eu | {"password": "new"}],
            [US | {"user": "me"}, EU | {"password": "new"}],
        ),
        ([EU | {"tls": 0}, US], [eu | {"tls": False}, us], [EU | {"tls": False}, US]),
        (EU | {"tls": 0, "n": 1}, eu | {"tls": False, "n": 1.0}, EU | {"tls": False, "n": 1.0}),
        (EU, eu | {"host": "moved"}, EU | {"host": "moved"}),
        ({"a": EU, "b": US}, {"b": us, "a": eu | {"host": "eu2"}}, {"b": US, "a": EU | {"host": "eu2"}}),
        ({"tokens": ["a", "b"]}, {"tokens": ["***", "***", "c"]}, {"tokens": ["a", "b", "c"]}),
        ({"in": json.dumps(EU)}, {"in": json.dumps(eu | {"n": 1})}, {"in": json.dumps(EU | {"n": 1})}),
        ({"l": [EU, US], "t": ["x"]}, {"l": [eu, us], "t": ["y", "x"]}, {"l": [EU, US], "t": ["y", "x"]}),
        (EU | {"rule": "***"}, eu | {"rule": "***", "n": 1}, EU | {"rule": "***", "n": 1}),
        ({"a": 1}, {"a": "***bold***"}, {"a": "***bold***"}),
    ],
)
def test_an_edit_is_merged(old, new, expected):
    assert saved(old, new) == json.dumps(expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([EU, US], [eu, us | {"host": "asia"}]),
        ([EU], [us]),
        ([EU, US], [eu, us, eu | {"port": 1}]),
        ([EU, US], [eu | {"port": 1}, eu]),
        ([EU, EU | {"password": "other"}], [eu]),
        (
            [{"id": 1, "token": "a"}, {"id": 2, "token": "b"}],
            [{"id": 1, "token": "***"}, {"id": 3, "token": "***"}],
        ),
        ([EU | {"id": 1}, US | {"id": 2}], [eu | {"id": 2}, us | {"id": 1}]),
        ({"a": EU, "b": US}, {"a": us, "b": eu}),
        ({"a": EU, "b": US}, {"a": us}),
        ({"a": json.dumps(EU), "b": json.dumps(US)}, {"a": json.dumps(us), "b": json.dumps(eu)}),
        (
            {"hosts": ["eu", "us"], "passwords": ["a", "b"]},
            {"hosts": ["us", "eu"], "passwords": ["***", "***"]},
        ),
        ({"tokens": ["a", "b"]}, {"tokens": ["***", "c"]}),
        (EU, {"renamed_password": "***"}),
        (EU, eu | {"password": "***x"}),
        (EU, eu | {"password": ["***"]}),
        (EU, eu | {"host": "***"}),
        ({"a": EU}, {"a": "***"}),
        (EU, '{"password": "***",}'),
        ("a://known-secret@b", "a://***@c"),
        ({"host": "eu"}, eu),
    ],
)
def test_an_edit_that_is_not_clear_is_refused(old, new):
    with pytest.raises(InvalidError, match="send the real value"):
        saved(old, new)


@given(
    st.lists(st.sampled_from("abcd"), unique=True, min_size=1),
    st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from([0, 1, False]))),
)
def test_no_password_ever_goes_to_another_host(hosts, edited):
    old = [{"host": host, "n": 0, "password": f"of {host}"} for host in hosts]
    new = [{"host": host, "n": n, "password": "***"} for host, n in edited]
    named = [host for host, _ in edited]
    if len(set(named)) == len(named) and set(named) <= set(hosts):
        assert saved(old, new) == json.dumps([one | {"password": f"of {one['host']}"} for one in new])
    else:
        with pytest.raises(InvalidError):
            saved(old, new)


def test_a_value_that_is_nested_too_deeply_to_look_into_is_hidden_whole():
    deep = "[" * 700 + '{"password": "pw"}' + "]" * 700
    assert "pw" not in shown(mask, deep, sensitive=False)
    assert saved(deep, shown(mask, deep, sensitive=False)) == deep


def test_a_note_keeps_its_secret_only_where_that_is_clear():
    assert restored_note(mask, "Seen: it is ***.", "it is known-secret") == "Seen: it is known-secret."
    for note, stored in (("it was ***", "it is known-secret"), ("*** or ***", "known-secret")):
        with pytest.raises(InvalidError):
            restored_note(mask, note, stored)
