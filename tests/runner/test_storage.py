"""The supervisor's frames, journal and log files, whatever pieces their bytes come in."""

import random
import resource
from contextlib import contextmanager

from slipstream.common.masking import MaskedStream
from slipstream.protocol import wire
from slipstream.protocol.jobs import Outcome
from slipstream.runner.supervisor.output import LONGEST_LINE, LogFile
from slipstream.runner.supervisor.results import Results


def in_pieces(data, chance):
    while data:
        size = chance.choice([1, 3, 100, 65_536])
        yield data[:size]
        data = data[size:]


def ended(job_id, size=0):
    return wire.Ended(job_id=job_id, result=Outcome(state="success", xcoms={"k": "x" * size}))


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_messages_survive_any_split_of_the_stream():
    chance = random.Random(1)
    sent = [ended(str(number), chance.choice([0, 0, 0, 300, 70_000])) for number in range(100)]
    frames, received = wire.Frames(wire.TO_SERVER), []
    for piece in in_pieces(b"".join(map(wire.frame, sent)), chance):
        frames.feed(piece)
        received += iter(frames.take, None)
    assert received == sent


def test_long_lines_are_broken_between_characters_and_nothing_is_lost(tmp_path):
    chance = random.Random(2)
    lines = ["", "short", "x" + "한" * 100_000, "y" * LONGEST_LINE, "end"]
    log = LogFile(str(tmp_path / "log"), MaskedStream())
    for piece in in_pieces("\n".join(lines).encode(), chance):
        log.write(piece)
    log.note("ours")
    log.close()
    stored = [line[25:] for line in (tmp_path / "log").read_bytes().splitlines()]
    assert max(map(len, stored)) == LONGEST_LINE
    texts = [line.decode() for line in stored]
    assert [*texts[:2], "".join(texts[2:-3]), *texts[-3:]] == [*lines, "ours"]


def test_a_log_says_how_much_could_not_be_written(tmp_path):
    log = LogFile(str(tmp_path / "log"), MaskedStream())
    with files_limited_to(30):
        log.write(b"0123456789\n")
        log.write(b"lost\n")
    log.write(b"again\n")
    log.close()
    texts = [line[25:] for line in (tmp_path / "log").read_text().splitlines()]
    assert texts == ["01234", "36 bytes of this log could not be written: File too large", "again"]


def test_past_its_limit_a_log_keeps_its_beginning_and_its_end(tmp_path):
    log = LogFile(str(tmp_path / "log"), MaskedStream(), limit=100_000)
    for number in range(5000):
        log.write(b"%0974d\n" % number)  # 1,000 bytes, with its time
    log.note("ours")
    assert log.close()
    texts = [line[25:] for line in (tmp_path / "log").read_text().splitlines()]
    beginning, (notice, gap), end = texts[:100], texts[100:102], texts[102:-1]
    assert "reached its limit" in notice and texts[-1] == "ours"
    assert [*map(int, beginning + end)] == [*range(100), *range(5000 - 1049, 5000)]
    assert gap == f"{(5000 - 100 - 1049) * 1000} bytes of this log are left out here"


def test_the_journal_stays_small_and_gives_a_successor_exactly_what_is_uncommitted(tmp_path):
    chance, path = random.Random(3), tmp_path / "results"
    results, expected = Results(str(path)), {}
    for number in range(1000):
        results.record(expected.setdefault(str(number), ended(str(number), 10_000)))
        if len(expected) > 5:
            results.record(wire.Committed(job_id=expected.pop(chance.choice(list(expected))).job_id))
    assert path.stat().st_size < 2_000_000
    with path.open("ab") as journal:
        journal.write(wire.frame(ended("torn"))[:-1])
    assert Results(str(path)).uncommitted == expected


def test_results_that_could_not_be_written_are_saved_once_the_disk_has_room(tmp_path):
    results = Results(str(tmp_path / "results"))
    with files_limited_to(10):
        results.record(ended("a"))
    assert not results.are_saved()
    results.record(ended("b"))
    assert results.are_saved()
    assert set(Results(str(tmp_path / "results")).uncommitted) == {"a", "b"}
