"""Reads just enough of SQL and of Bash to tell their structure from the text within it."""

import re
from collections.abc import Callable
from itertools import dropwhile, takewhile
from typing import NamedTuple


class Word(NamedTuple):
    text: str  # without its quotes
    written: str = ""


class ParsedCode(NamedTuple):
    shape: list[str]  # the same for two texts that differ only in their names and literals
    code: list[str]  # the parts in which even a space between two words has a meaning
    commands: list[list[Word]]  # at any depth


class Language(NamedTuple):
    read: Callable[[str], ParsedCode]
    special: re.Pattern[str]  # the characters that may be syntax, depending on where they are


_UNCLOSED = "['\"`].*"


def _sql_tokens(inside: str, comment: str) -> re.Pattern[str]:
    quoted = "|".join(f"{mark}(?:{mark}{mark}|{inside.format(mark)})*+{mark}" for mark in "'\"`")
    return re.compile(
        rf"({quoted}|(?:{comment})[^\r\n]*|/\*.*?(?:\*/|\Z))|([\w\x80-\U0010ffff]+)|{_UNCLOSED}|\S", re.DOTALL
    )


# The database is not known, so the text is read in two ways: as standard SQL, and as SQL with backslash
# escapes and # comments.
_SQL_DIALECTS = (_sql_tokens("[^{}]", "--"), _sql_tokens(r"\\.|[^\\{}]", "--|#"))
_DOLLAR_QUOTE = re.compile(r"\$\w*+\$")


def _read_sql(text: str) -> ParsedCode:
    shape, code = _DOLLAR_QUOTE.findall(text), []
    for tokens in _SQL_DIALECTS:
        shape += (
            "word" if found[2] else found[0][0] + ("..." if found[1] else "")
            for found in tokens.finditer(text)
        )
        code.append(tokens.sub(lambda found: "''" if found[1] else found[0], text))
    return ParsedCode(shape, code, [])


_SHELL_SPECIAL = re.compile(r"""[\x00-\x1f'"`$\\;&|<>(){}#]""")
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+")
_COMMENT = re.compile(r"#[^\n]*")
_OPERATOR = re.compile(r"<<<|<<-?|[<>]&|&>>?|>>|>\||&&|\|[|&]|[;&|<>()\n]")
_BARE = re.compile(r"""[^ \t\n;&|<>()'"`$\\]+""")
_SINGLE_QUOTED = re.compile(r"'([^']*+)'|\$'((?:\\.|[^\\'])*+)'", re.DOTALL)
_DOUBLE_QUOTE = re.compile(r'\$?"')
_WITHIN_DOUBLE_QUOTES = re.compile(r'[^"`$\\]+')
# Quotes give no sure protection inside these.
_OPAQUE = re.compile(r"\$\(\(.*?(?:\)\)|\Z)|\$\{[^}]*+\}?|\$\[[^]]*+\]?|`(?:\\.|[^\\`])*+`?", re.DOTALL)
_WITH_DEFAULT = re.compile(r"\$\{\w+:?[-=+]([^}]*+)")  # as in ${NAME:-words}
_PARAMETER = re.compile(r"\$[\w@*#?$!-]")
_BRACE_EXPANSION = re.compile(r"\{(?=[^{}]*+\})[^{}]*?(?:,|\.\.)")
_SUBSCRIPT_COMMAND = re.compile(r"\w\[[^][]*?(?:\$\(|`)")  # arithmetic runs it, however it was quoted
_AHEAD_OF_PROGRAM = re.compile(
    r"\w+=.*|-.*|\d+[smh]?|[!{]|if|then|elif|else|do|while|until|time|eval|exec|command"
    r"|env|sudo|nohup|nice|timeout|xargs",
    re.DOTALL,
)
_TAKES_COMMANDS = re.compile("eval|ssh|su|trap|watch|parallel")
_SHELL = re.compile("(?:ba|da|k|z)?sh")
_SQL_CLIENT = re.compile(
    "psql|mysql|mariadb|sqlite3|duckdb|sqlcmd|sqlplus|snowsql|bq|hive|beeline|spark-sql|trino|presto"
    "|clickhouse-client|impala-shell"
)
_STATEMENT = re.compile(r"(?i)\b(?:select|insert|update|delete|merge|create|alter|drop|truncate|copy|call)\s")
_INTERPRETER = re.compile(r"python[\d.]*|perl|ruby|node|php|Rscript")
_TAKES_SCRIPT = re.compile("[gm]?awk|sed")
_INLINE_CODE = re.compile(r"-(?:[a-zA-Z]*[cer]|s|-eval)?")
_AHEAD_OF_COMMAND = re.compile(
    r"\w+=.*|[!{]|if|then|elif|else|do|while|until|time|command|builtin", re.DOTALL
)
_ENDS_GROUP = ("}", "fi", "done")
# With these commands, or with $_, we cannot tell where the output of an `echo` goes.
_HIDES_OUTPUT = ("function", "coproc", "exec", "alias", "case")
_LAST_ARGUMENT = re.compile(r"\$\{?_\b")

_Reader = Callable[[str], ParsedCode]


class _HereDocument(NamedTuple):
    delimiter: str
    quoted: bool
    pipeline: list[list[str]]


class _Shell:
    def __init__(self, text: str) -> None:
        self.parsed = ParsedCode(_SUBSCRIPT_COMMAND.findall(text), [], [])
        self._text, self._at = text, 0
        self._shape = self.parsed.shape
        self._documents: list[_HereDocument] = []  # those whose bodies begin on the next line
        self.outermost: list[list[Word]] = []  # the commands that are in no substitution
        self.redirected: list[list[Word]] = []  # the commands whose output is redirected or piped
        self.has_brackets = False  # of a subshell, a function or a process substitution

    def commands(self, *, nested: bool = False) -> None:
        is_outermost = not nested
        pipeline: list[list[str]] = [[]]
        fed: list[str] = []
        depth = 0
        command = self._new_command()
        while self._take(_BLANKS) and (start := self._at) < len(self._text):
            if self._take(_COMMENT):
                self._shape.append("#")
            elif not (found := self._take(_OPERATOR)):
                if is_outermost and not command:
                    self.outermost.append(command)
                pipeline[-1].append(self._word())
                command.append(Word(pipeline[-1][-1], self._text[start : self._at]))
                if nested and pipeline[-1] == ["case"]:  # its patterns end in a bracket that closes nothing
                    self._shape += _SHELL_SPECIAL.findall(self._text, self._at)
                    nested = False
            else:
                self._shape.append(operator := found[0])
                if "<" in operator or ">" in operator:
                    fed += self._redirection(operator, pipeline)
                    if self._text[start : self._at] not in (">&1", ">&2"):
                        self.redirected.append(command)
                elif operator in ("|", "|&"):
                    self.redirected.append(command)
                    pipeline.append([])
                    command = self._new_command()
                elif operator == "\n" and len(pipeline) > 1 and not pipeline[-1]:
                    self._here_documents()
                else:
                    self._end(pipeline, fed)
                    pipeline, fed, command = [[]], [], self._new_command()
                    self.has_brackets |= operator in ("(", ")") and is_outermost
                    depth += {"(": 1, ")": -1}.get(operator, 0)
                    if nested and depth < 0:
                        return
                    if operator == "\n":
                        self._here_documents()
        self._end(pipeline, fed)

    def _new_command(self) -> list[Word]:
        self.parsed.commands.append([])
        return self.parsed.commands[-1]

    def _include(self, inner: ParsedCode) -> None:
        self.parsed.code.extend(inner.code)
        self.parsed.commands.extend(inner.commands)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _word(self) -> str:
        """Read a word, and return its text without the quotes."""
        self._shape.append("word")
        pieces, bare = [], []
        while self._at < len(self._text) and self._text[self._at] not in " \t\n;&|<>()":
            if found := self._take(_BARE):
                pieces.append(found[0])
                bare.append(found[0])
            elif found := self._take(_SINGLE_QUOTED):
                pieces.append(found[1] or found[2] or "")
                if (found[2] or "").startswith("\\"):  # it can stand for any character, such as a dash
                    self._shape.append("$'")
            elif self._take(_DOUBLE_QUOTE):
                pieces.append(self._expanded(until='"'))
            else:
                pieces.append(self._special())
        if _BRACE_EXPANSION.search("".join(bare)):
            self._shape.append("{,}")
        return "".join(pieces)

    def _expanded(self, until: str | None) -> str:
        """Read text by the rules that apply between double quotes."""
        pieces = []
        while self._at < len(self._text):
            if found := self._take(_WITHIN_DOUBLE_QUOTES):
                pieces.append(found[0])
            elif self._text[self._at] != '"':
                pieces.append(self._special())
            else:
                self._at += 1
                if until:
                    return "".join(pieces)
        self._shape.append("unclosed")
        return "".join(pieces)

    def _special(self) -> str:
        """What begins with a backslash, a backtick or a dollar sign, or is a quote that never closes."""
        if found := self._take(_OPAQUE):
            self._shape += _SHELL_SPECIAL.findall(found[0])
            if found[0].startswith("`"):
                self._include(_read_shell(found[0].strip("`")))
            elif default := _WITH_DEFAULT.match(found[0]):
                self.parsed.commands.append([Word(word.lstrip("'\"")) for word in default[1].split()])
        elif self._take(_PARAMETER):
            self._shape.append("$")
        elif self._text.startswith("$(", self._at):
            self._at += 2
            self._shape.append("$(")
            self.commands(nested=True)
        else:
            piece = self._text[self._at : self._at + (2 if self._text[self._at] == "\\" else 1)]
            self._at += len(piece)
            if piece == "'":
                self._shape.append("unclosed")
            return piece
        return "_"

    def _redirection(self, operator: str, pipeline: list[list[str]]) -> list[str]:
        """Read a redirection, and return the text that it feeds to the command."""
        self._take(_BLANKS)
        start = self._at
        target = self._word()
        if operator in ("<<", "<<-"):
            written = self._text[start : self._at]
            quoted = written != target or "\\" in written
            self._documents.append(_HereDocument(target.lstrip("\\"), quoted, pipeline))
        return [target] if operator == "<<<" else []

    def _here_documents(self) -> None:
        documents, self._documents = self._documents, []
        for delimiter, quoted, pipeline in documents:
            end = re.compile(rf"^\t*{re.escape(delimiter)}$|\Z", re.MULTILINE).search(self._text, self._at)
            assert end
            body, self._at = self._text[self._at : end.start()], end.end()
            if not quoted:
                inner = _Shell(body)
                inner._expanded(until=None)
                self._shape += inner._shape
                self._include(inner.parsed)
            self._sdk_passed_on(pipeline, [body])

    def _end(self, pipeline: list[list[str]], fed: list[str]) -> None:
        for words in pipeline:
            ahead = len(list(takewhile(_AHEAD_OF_PROGRAM.fullmatch, words)))
            self.parsed.code.append(" ".join(word.replace(" ", "_") for word in words[: ahead + 2]))
            if any(_TAKES_SCRIPT.fullmatch(word.rpartition("/")[2]) for word in words):
                self._shape += _SHELL_SPECIAL.findall(" ".join(words))
        self._sdk_passed_on(pipeline, [*fed, *(word for words in pipeline for word in words)])

    def _sdk_passed_on(self, pipeline: list[list[str]], texts: list[str]) -> None:
        """Read the texts as code if a program in the pipeline runs them, since this shell's quotes do not
        help then.
        """
        readers = {read for words in pipeline for read in _readers_of(words)}
        for position, words in enumerate(pipeline):
            if any(word.rpartition("/")[2] == "xargs" for word in words):  # it splits what it is given
                given = [word for earlier in pipeline[:position] for word in earlier] or texts
                self.parsed.commands.append(list(map(Word, [*words, *" ".join(given).split()])))
        for text in texts if readers else ():
            self._shape += _SHELL_SPECIAL.findall(text)
            for read in filter(None, readers if " " in text else ()):
                if read is _read_shell or _STATEMENT.search(text):  # a client's other arguments are no SQL
                    inner = read(text)
                    self._shape += inner.shape
                    self._include(inner)


def _readers_of(words: list[str]) -> set[_Reader | None]:
    """A reader for each program among the words that runs text as code.

    None stands for a language that this module does not read.
    """
    readers: set[_Reader | None] = set()
    runs_text = True  # judging by the words after this one
    has_c_option = False
    for word in reversed(words):
        name = word.rpartition("/")[2]
        if _TAKES_COMMANDS.fullmatch(name) or (_SHELL.fullmatch(name) and (has_c_option or runs_text)):
            readers.add(_read_shell)
        elif _SQL_CLIENT.fullmatch(name):
            readers.add(_read_sql)
        elif _INTERPRETER.fullmatch(name) and runs_text:
            readers.add(None)
        has_c_option |= word.endswith("c") and bool(_INLINE_CODE.fullmatch(word))
        runs_text = bool(_INLINE_CODE.fullmatch(word)) or (runs_text and word.startswith("-"))
    return readers


def _read_shell(text: str) -> ParsedCode:
    shell = _Shell(text)
    shell.commands()
    return shell.parsed


def commands_and_echoes(script: str) -> tuple[list[list[Word]], list[list[Word]]]:
    """Separate the `echo` commands that only print, whose arguments cannot reach another command, from the
    rest.
    """
    shell = _Shell(script)
    shell.commands()
    commands = shell.parsed.commands
    if (
        shell.has_brackets
        or _LAST_ARGUMENT.search(script)
        or any(_program(command) in _HIDES_OUTPUT for command in commands)
        or any(_program(command) in _ENDS_GROUP for command in shell.redirected)
    ):
        return commands, []
    printing = set(map(id, shell.outermost)) - set(map(id, shell.redirected))
    echoes = {id(one): one for one in commands if id(one) in printing and _program(one) == "echo"}
    return [command for command in commands if id(command) not in echoes], list(echoes.values())


def _program(command: list[Word]) -> str:
    return next(dropwhile(_AHEAD_OF_COMMAND.fullmatch, (word.written for word in command)), "")


LANGUAGES = {
    "shell": Language(_read_shell, _SHELL_SPECIAL),
    "sql": Language(_read_sql, re.compile(r"""[\x00-\x1f!"#$%&'()*;<=>?[\\\]^`{|}~]|-(?=-)|(?<=-)-""")),
}
