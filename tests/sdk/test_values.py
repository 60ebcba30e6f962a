import json
import math
import sys
import types
from collections import namedtuple
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pendulum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipstream.common import limits
from slipstream.common.values import UnstorableError, decode, encode, plain


@dataclass(frozen=True)
class Order:
    sku: str
    placed: date
    lines: tuple = ()
    total: int = field(default=0, init=False)


class Money:
    __version__ = 3

    def __init__(self, cents):
        self.cents = cents

    def serialize(self):
        return {"cents": self.cents}

    @staticmethod
    def deserialize(data, version):
        return Money(data["cents"] * version)


TEXT = st.text(st.characters(), max_size=5) | st.sampled_from(
    ["__slipstream__", "args", "\ud83d\ude00", "\0"]
)
HASHABLE = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | TEXT
    | st.binary(max_size=5)
    | st.dates()
    | st.datetimes()
    | st.times()
    | st.timedeltas()
    | st.uuids()
    | st.decimals(allow_nan=False)
)
VALUES = st.recursive(
    HASHABLE | st.sets(HASHABLE, max_size=3) | st.frozensets(HASHABLE, max_size=3),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(VALUES)
def test_any_value_comes_back_equal_and_can_be_shown_as_strict_json(value):
    text = encode(value)
    assert text.isascii()
    assert "\0" not in text
    back = decode(text)
    assert back == value
    assert type(back) is type(value)
    msgspec.json.decode(plain(text))


@pytest.mark.parametrize(
    "value",
    [
        2**64 + 1,
        -0.0,
        [1e16, 1e-7, 0.1, 5e-324, "\x7f\0"],
        "\ud800",
        {"\ud800": "é"},
        math.nan,
        -math.inf,
        Decimal("1.10"),
        UUID(int=7),
        time(1, 2, tzinfo=UTC),
        datetime(2024, 11, 3, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
        pendulum.datetime(2024, 1, 1, 9, tz="Asia/Seoul"),
        pendulum.naive(2024, 1, 1),
        Order("A-7", date(2024, 1, 1), (1, 2)),
        {"__slipstream__": "tuple", "args": [[1]]},
        '{"__slipstream__":"tuple","args":[[1]]}',
    ],
    ids=repr,
)
def test_awkward_values_come_back_exactly(value):
    assert repr(decode(encode([value]))) == repr([value])


def test_an_integer_too_long_for_decimal_text_comes_back():
    assert decode(encode(-(10**5000))) == -(10**5000)


def test_such_an_integer_comes_back_from_within_plain_json():
    assert decode(encode({"n": [7**9000]})) == {"n": [7**9000]}


def test_a_pendulum_duration_keeps_its_length():
    assert decode(encode(pendulum.duration(days=-1, hours=3))) == timedelta(hours=-21)


def test_keys_enums_and_named_tuples_are_simplified_as_in_airflow():
    colour = Enum("Colour", {"RED": "red"}).RED
    assert decode(encode({1: colour, colour: namedtuple("Pair", "a b")(1, 2)})) == {"1": "red", "red": (1, 2)}


def test_a_class_with_its_own_serializer_gets_its_data_and_version_back():
    assert decode(encode(Money(5))).cents == 15


def test_plain_json_is_stored_and_shown_as_it_is():
    text = encode({"city": "부산", "n": [1, 2.5, None]})
    assert json.loads(text) == {"city": "부산", "n": [1, 2.5, None]}
    assert plain(text) is text


def test_showing_a_value_does_not_need_its_class():
    @dataclass
    class Local:
        at: datetime
        tags: set

    text = encode(Local(datetime(2024, 1, 1, tzinfo=UTC), {"b", "a"}))
    assert json.loads(plain(text)) == {"at": "2024-01-01T00:00:00+00:00", "tags": ["a", "b"]}
    with pytest.raises(UnstorableError, match="Local, which cannot be imported"):
        decode(text)


def test_an_unstorable_value_is_named_by_type_and_place():
    with pytest.raises(UnstorableError, match=r"type complex cannot be stored \(at value\['rows'\]\[1\]\)"):
        encode({"rows": [1, 2j]})


def test_keys_that_would_collide_are_refused():
    with pytest.raises(UnstorableError, match="keys 1 and '1'"):
        encode({1: "a", "1": "b"})


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(UnstorableError, match="contains itself"):
        encode(loop)


@pytest.mark.parametrize(
    "value", ["x" * 1001, "é" * 200, [[[0] * 1000] * 1000] * 1000], ids=["long", "escaped", "shared"]
)
def test_an_oversized_value_is_refused(monkeypatch, value):
    monkeypatch.setattr(limits, "XCOM_BYTES", 1000)
    with pytest.raises(UnstorableError, match="larger than the limit"):
        encode(value)


def test_an_object_of_a_dag_files_class_is_read_under_another_python(monkeypatch):
    def load(name):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec("import dataclasses\n@dataclasses.dataclass\nclass Row:\n    size: int", vars(module))
        return module

    stored = encode(load("unusual_prefix_0a_sales").Row(3))
    monkeypatch.delitem(sys.modules, "unusual_prefix_0a_sales")
    expected = load("unusual_prefix_1b_sales").Row(3)
    assert decode(stored) == expected


@dataclass
class Upload:
    key: str

    def __post_init__(self):
        self.uri = f"s3://{self.key}"


@dataclass
class Scaled:
    size: int
    factor: InitVar[int]

    def __post_init__(self, factor):
        self.size *= factor


@attrs.define(slots=False)
class Tagged:
    _name: str
    tags: frozenset = attrs.field(converter=frozenset)

    def __attrs_post_init__(self):
        self.title = self._name.title()


def test_an_instance_comes_back_through_its_constructor():
    upload, tagged, scaled = decode(encode([Upload("k"), Tagged("ab", ["x"]), Scaled(2, 3)]))
    assert (upload.uri, tagged.title, tagged.tags, scaled.size) == ("s3://k", "Ab", {"x"}, 6)


def test_an_instance_that_the_last_release_stored_is_unchanged():
    stored = json.dumps({"__slipstream__": "record", "args": [{"key": "k"}, __name__, "Upload", 0]})
    assert vars(decode(stored)) == {"key": "k"}


@pytest.mark.parametrize(
    "zone", [UTC, ZoneInfo("Asia/Seoul"), pendulum.timezone("Asia/Seoul"), pendulum.timezone(60)]
)
def test_a_time_zone_comes_back(zone):
    back, moment = decode(encode(zone)), datetime(2024, 1, 1)
    assert (type(back), back.utcoffset(moment)) == (type(zone), zone.utcoffset(moment))
