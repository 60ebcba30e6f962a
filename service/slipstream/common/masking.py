"""Decides which values are secrets, and masks them in text and in streams."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress, count, groupby
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from msgspec import msgpack

from slipstream.common.values import with_bytes_decoded

MASK = "***"
SHORTEST = 5  # hiding a shorter value would garble the text around it, and so give it away
_TRIVIAL = ("airflow", "false")
_LONGEST_NESTED = 20_000  # a longer secret is looked for in single encodings only, which are far fewer
_SHORTEST_SECRET_LINE = 20  # in a secret of several lines, a line this long is also masked on its own
# A regular expression finds the possible starts of secrets many times faster than a check of each byte does.
# But it has to be recompiled whenever a prefix is added, and compiling takes about as long for each prefix as
# checking this many bytes.
_COMPILING_BYTES = 200
_MOST_COMPILED = 400  # with more prefixes than this, a regular expression is no faster
_SCANNED_AT_ONCE = 1 << 16  # bytes; other threads can run between two chunks

# This is Airflow's list of sensitive names.
_SENSITIVE_NAME = re.compile(
    "access_key|api_key|apikey|auth_header|authorization|bearer|connection_string|dsn|keyfile_dict|passphrase"
    "|passwd|password|private_key|proxies|proxy|secret|service_account|service_key|token|webhook_url"
)
_PUNCTUATION = re.compile(r"\W+")
# A longer run of digits is a key, not a counter.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,19})(?:\.[0-9]+)?")
_BREAKS = b"\r\n"
_BREAK = re.compile(rb"[\r\n]")
_OPTIONAL_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\/)+")
_JSON_SCALAR = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|-?\d[\d.eE+-]*')
# Up to 200 scalars, with what lies between them.
_JSON_CHUNK = re.compile(rf'(?:[^"\d-]*+(?:{_JSON_SCALAR.pattern}|-)){{1,200}}+|[^"\d-]++')


def is_sensitive(name: object) -> bool:
    return isinstance(name, str) and bool(_SENSITIVE_NAME.search(_PUNCTUATION.sub("_", name.lower())))


def is_number(secret: str) -> bool:
    """Whether a secret is a number.

    In a variable, a number is usually a counter or a timestamp, so it is masked only while it is the current
    value.
    """
    return bool(_NUMBER.fullmatch(secret.strip()))


def structure_of(text: str) -> dict[str, Any] | list[Any] | None:
    """The JSON object or array that the text is, if it is one."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            structure: dict[str, Any] | list[Any] = json.loads(text)
            return structure
    return None


def secrets_in(value: object, *, sensitive: bool = False) -> Iterator[str]:
    """The values below a sensitive key, also inside JSON text. If `sensitive`, all the values."""
    pending = [(value, sensitive)]
    while pending:
        value, sensitive = pending.pop()
        if isinstance(value, str):
            if sensitive:
                yield value
            if structure := structure_of(value):
                pending.append((structure, sensitive))
            elif sensitive and value.startswith('"'):
                with suppress(ValueError):
                    yield json.loads(value)
        elif isinstance(value, dict):
            pending += ((item, sensitive or is_sensitive(key)) for key, item in value.items())
        elif isinstance(value, list | tuple | set | frozenset):
            pending += ((item, sensitive) for item in value)
        elif sensitive and type(value) is int:
            yield str(value)


def maskable(secrets: Iterable[str]) -> Iterator[str]:
    """The secrets, without those that are too short or too common to mask."""
    for given in secrets:
        secret = given.encode(errors="backslashreplace").decode()
        if len(bare := secret.strip()) >= SHORTEST and bare.lower() not in _TRIVIAL:
            yield secret


def searchable(json_text: str) -> bytes:
    """The text to look for secrets in. Other programs' JSON may escape any character, such as & or /."""
    decoded = _OPTIONAL_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), json_text)
    text = json_text if decoded == json_text else f"{json_text}\0{decoded}"
    return with_bytes_decoded(text.encode(errors="replace"))


def searchable_message(message: object) -> bytes:
    """The bytes to look for secrets in, for a message to or from a task."""
    return with_bytes_decoded(msgpack.encode(message))


def _spellings(secret: str) -> set[str]:
    """The forms of a secret after up to two rounds of URL, JSON, `repr`, shell or SQL quoting."""
    found = {secret, secret.strip()}
    for _ in range(2 if len(secret) <= _LONGEST_NESTED else 1):
        for text in [text for text in found if not (text.isascii() and text.isalnum())]:
            found |= {quote(text), quote(text, safe=""), quote_plus(text)}
            found |= {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
            found |= {repr(text)[1:-1], repr(text + '"')[1:-2], repr(text.encode())[2:-1]}
            found |= {text.replace("'", "''"), text.replace("'", "'\"'\"'")}
    return found | {
        line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_SECRET_LINE
    }


def _any_of(words: list[bytes]) -> bytes:
    """A pattern in the shape of a tree, so that its speed hardly depends on how many words there are.

    The words are sorted, and of one length.
    """
    if len(words) == 1:
        return re.escape(words[0])
    branches = groupby(words, key=lambda word: word[:1])
    return b"(?:%s)" % b"|".join(re.escape(a) + _any_of([w[1:] for w in group]) for a, group in branches)


class _Node(NamedTuple):
    """A node of a radix tree of secrets' spellings.

    Nodes are replaced and never modified, so that another thread can search meanwhile.
    """

    label: bytes
    secret: str | None  # the secret whose spelling ends at this node
    children: dict[bytes, "_Node"]  # by the first byte of their labels


def _insert(nodes: dict[bytes, _Node], key: bytes, rest: bytes, secret: str) -> None:
    while node := nodes.get(key):
        if not rest.startswith(node.label):
            length = next((n for n, byte in enumerate(rest) if byte != node.label[n]), len(rest))
            shared, tail = node.label[:length], node.label[length:]
            node = nodes[key] = _Node(shared, None, {tail[:1]: node._replace(label=tail)})
        if not (rest := rest[len(node.label) :]):
            nodes[key] = node._replace(secret=secret)
            return
        nodes, key = node.children, rest[:1]
    nodes[key] = _Node(rest, secret, {})


class Masker:
    """Finds secrets in any of their spellings. A line break inside one does not keep it from being found."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.longest = 0
        self._secrets: set[str] = set()
        self._by_prefix: dict[bytes, _Node] = {}
        self._prefixes: set[tuple[int, ...]] = set()
        self._compiled: tuple[int, re.Pattern[bytes]] | None = None  # with the number of prefixes in it
        self._scanned = 0  # bytes scanned since the pattern was last compiled
        self.add(secrets)

    def __len__(self) -> int:
        return len(self._secrets)

    def __iter__(self) -> Iterator[str]:
        return iter(self._secrets)

    def add(self, secrets: Iterable[str]) -> list[str]:
        """Add secrets, and return those that were not known yet."""
        added = []
        for secret in maskable(secrets):
            if secret in self._secrets:
                continue
            self._secrets.add(secret)
            added.append(secret)
            for spelling in _spellings(secret):
                self._index(spelling.encode().translate(None, _BREAKS), secret)
        return added

    def mask(self, text: str, *, shortened: bool = False) -> str:
        """Mask the secrets in a text. A text that was `shortened` may end in the middle of a secret."""
        if not self._secrets:
            return text
        data = text.encode(errors="surrogatepass")
        spans, unfinished = self.find(data)
        if shortened and unfinished < len(data):
            spans = sorted([*spans, (unfinished, len(data))])
        return _mask_spans(data, spans, 0, len(data))[0].decode(errors="surrogatepass") if spans else text

    def mask_json(self, text: str) -> str:
        """Mask the secrets in JSON text. The result is valid JSON, and is unchanged if there are none."""
        if not self._secrets or ("\\" not in text and not self.found_in(text.encode(errors="replace"))):
            return text
        return _JSON_CHUNK.sub(self._mask_chunk, text)

    def found_in(self, data: bytes) -> set[str]:
        if not self._secrets:
            return set()
        return {secret for _, _, secret in self._matches(data.translate(None, _BREAKS)) if secret}

    def find(self, data: bytes) -> tuple[list[tuple[int, int]], int]:
        """The spans of the secrets in the data, and where an incomplete secret at its end begins.

        The second is the length of the data if there is no such secret.
        """
        matches = list(self._matches(data.translate(None, _BREAKS))) if self._secrets else []
        if not matches:
            return [], len(data)
        breaks = [found.start() - before for before, found in enumerate(_BREAK.finditer(data))]

        def place(offset: int) -> int:
            return offset + bisect_right(breaks, offset)

        spans = [(place(start), place(end - 1) + 1) for start, end, secret in matches if secret]
        return spans, next((place(start) for start, _, secret in matches if not secret), len(data))

    def _index(self, spelling: bytes, secret: str) -> None:
        if len(spelling) >= SHORTEST:
            _insert(self._by_prefix, spelling[:SHORTEST], spelling, secret)
            self._prefixes.add(tuple(spelling[:SHORTEST]))
            self.longest = max(self.longest, len(spelling))

    def _pattern_for(self, size: int) -> re.Pattern[bytes] | None:
        """The pattern that finds the prefixes, or None if it is not yet worth compiling.

        It is compiled once scanning without it has cost as much as compiling would, so the total time is
        linear in the data.
        """
        prefixes, compiled = len(self._by_prefix), self._compiled
        if not compiled or compiled[0] != prefixes:
            self._scanned += size
            if not 0 < prefixes <= _MOST_COMPILED or self._scanned < prefixes * _COMPILING_BYTES:
                return None
            compiled = self._compiled = prefixes, re.compile(_any_of(sorted(self._by_prefix)))
            self._scanned = 0
        return compiled[1]

    def _candidates(self, data: bytes) -> Iterator[int]:
        """The positions where the data has the first bytes of some secret's spelling."""
        if pattern := self._pattern_for(len(data)):
            start = -1
            while found := pattern.search(data, start + 1):
                yield (start := found.start())
            return
        for first in range(0, len(data), _SCANNED_AT_ONCE):
            windows = zip(
                *(data[first + n : first + n + _SCANNED_AT_ONCE] for n in range(SHORTEST)), strict=False
            )
            yield from compress(count(first), map(self._prefixes.__contains__, windows))

    def _matches(self, data: bytes) -> Iterator[tuple[int, int, str | None]]:
        """All matches in order, overlapping ones too.

        The secret is None if the data ends inside the match.
        """
        for start in self._candidates(data):
            node, end = self._by_prefix.get(data[start : start + SHORTEST]), start
            while node and data.startswith(node.label, end):
                end += len(node.label)
                if node.secret:
                    yield start, end, node.secret
                if end == len(data) and node.children:
                    yield start, end, None
                node = node.children.get(data[end : end + 1])
            if node and len(data) - end < len(node.label) and node.label.startswith(data[end:]):
                yield start, len(data), None

    def _mask_chunk(self, chunk: re.Match[str]) -> str:
        """Mask a chunk of JSON.

        Most chunks hold no secret, and one search shows that far faster than a search of each scalar.
        """
        scalars = json.loads(f"[{','.join(_JSON_SCALAR.findall(chunk[0]))}]", parse_int=str, parse_float=str)
        if not self.found_in("\0".join(scalars).encode(errors="surrogatepass")):
            return chunk[0]
        return _JSON_SCALAR.sub(self._mask_scalar, chunk[0])

    def _mask_scalar(self, scalar: re.Match[str]) -> str:
        text = json.loads(scalar[0]) if scalar[0].startswith('"') else scalar[0]
        masked = self.mask(text)
        return scalar[0] if masked is text else json.dumps(masked)


def _mask_spans(data: bytes, spans: list[tuple[int, int]], start: int, stop: int) -> tuple[bytes, int]:
    """The masked data from `start` to `stop`, and where that ends: after `stop` if a secret crosses it."""
    pieces, covering = [], False
    for begin, end in spans:
        if begin >= stop:
            break
        if end > start:
            if begin >= start or not covering:
                pieces += [data[start:begin], MASK.encode()]
            start, covering = end, True
    return b"".join([*pieces, data[start:stop]]), max(start, stop)


class MaskedStream:
    """Masks data that arrives in pieces. It holds back only what may be the beginning of a secret."""

    def __init__(self, *maskers: Masker) -> None:
        self.maskers = maskers
        self._recent = b""
        self._released = 0  # how much of `_recent` has already been returned

    def feed(self, piece: bytes, *, last: bool = False) -> bytes:
        if not any(self.maskers):
            return piece
        data = self._recent + piece
        finds = [masker.find(data) for masker in self.maskers]
        spans = sorted(span for spans, _ in finds for span in spans)
        # This bound limits what is held back when the beginning of a secret is followed only by line breaks.
        earliest = len(data) - 3 * max(masker.longest for masker in self.maskers)
        unsure = max(earliest, min(unfinished for _, unfinished in finds))
        # The last few bytes are too short to match a prefix, so they are held back unless they end a line.
        stop = len(data) if last else min(unsure, max(len(data) - SHORTEST + 1, data.rfind(b"\n") + 1))
        masked, released = _mask_spans(data, spans, self._released, stop)
        forgotten = len(data) if last else max(0, min(unsure, len(data) - 2 * SHORTEST))
        self._recent, self._released = data[forgotten:], released - forgotten
        return masked
