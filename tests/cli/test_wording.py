import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.cli.support import formatting
from slipstream.cli.support.output import inert
from slipstream.cli.support.progress import EtaEstimator, Progress
from slipstream.common.dates import parse_when


@given(st.text())
def test_inert_text_has_no_control_character_but_the_tab(text):
    assert not [letter for letter in inert(text) if unicodedata.category(letter) == "Cc" and letter != "\t"]


@pytest.mark.parametrize(
    ("seconds", "shown"), [(0.012, "12ms"), (1.26, "1.3s"), (42, "42s"), (59.7, "1m 00s"), (3725, "1h 02m")]
)
def test_durations(seconds, shown):
    assert formatting.duration(seconds) == shown


@pytest.mark.parametrize("hour", range(4, 9))
def test_a_shown_time_can_be_typed_back_even_as_the_clocks_go_back(hour):
    stamp = f"2024-11-03T0{hour}:30:00+00:00"
    assert parse_when(formatting.when(stamp, "America/New_York"), "America/New_York").isoformat() == stamp


def test_time_left_follows_the_observed_rate_and_ignores_a_pause():
    estimator = EtaEstimator()
    estimator.observe(0, 50)
    assert estimator.seconds_for(50) is None
    estimator.observe(20, 60)
    assert estimator.seconds_for(40) == 80
    estimator.pause()
    estimator.observe(1000, 60)
    estimator.observe(1001, 60)
    assert estimator.seconds_for(40) == 79
    estimator.observe(1100, 60)
    assert estimator.seconds_for(40) > 80


def test_off_a_terminal_progress_is_an_occasional_line_with_the_time_left(monkeypatch, capsys):
    with Progress() as progress:
        for second in range(21):
            monkeypatch.setattr("time.monotonic", lambda second=second: second)
            progress.show(second, 100, [])
    monkeypatch.undo()
    assert capsys.readouterr().err.splitlines() == [
        "0/100 done",
        "10/100 done, about 1m 30s left",
        "20/100 done, about 1m 20s left",
    ]
