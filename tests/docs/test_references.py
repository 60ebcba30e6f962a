"""What the manual names exists: pages, commands, flags, settings, routes and tests."""

import json
import re
from urllib.parse import urlsplit

import click
import pytest
import yaml

from slipstream.api.app import ROUTES
from slipstream.api.framework.openapi import document
from slipstream.cli.main import slipstream
from slipstream.cli.support.lazy import Listed
from tests.docs.manual import BLOCKS, IN_ORDER, INDEX, PAGES, ROOT, Page, commands_in, page

each_page = pytest.mark.parametrize("page", PAGES, ids=str)


def walk(command, path=()):
    yield path, command
    for name, listed in getattr(command, "commands", {}).items():
        yield from walk(listed.load() if isinstance(listed, Listed) else listed, (*path, name))


COMMANDS = dict(walk(slipstream))
API = document(ROUTES)["paths"]


@pytest.mark.parametrize(
    "page", [*PAGES, Page(ROOT / "CHANGELOG.md"), Page(ROOT / "CONTRIBUTING.md")], ids=str
)
def test_links_lead_to_files_and_headings(page):
    assert len(page.anchors) == len(set(page.anchors)), "two headings share an anchor"
    for link in page.links:
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors, link


def test_the_index_has_every_page():
    assert [str(each) for each in PAGES if each not in IN_ORDER] == [str(INDEX)]


def test_the_pages_that_other_files_name_exist():
    patterns = ("service/**/*.py", "service/**/*.js", "benchmarks/**/*.py", "deploy/**/*.yaml", "*.yaml")
    text = "".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", text))
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def assert_is_understood(words):
    """The command exists, and has these flags. Its arguments may be placeholders."""
    path = ()
    while words and isinstance(COMMANDS[path], click.Group) and words[0].islower() and words[0][0] != "-":
        path, words = (*path, words[0]), words[1:]
        assert path in COMMANDS
    command = COMMANDS[path]
    if command.context_settings.get("ignore_unknown_options"):
        return
    flags = {"--help", *(flag for option in command.params for flag in option.opts + option.secondary_opts)}
    assert {word.partition("=")[0] for word in words if re.match("--?[a-zA-Z]", word)} <= flags, path


def typed_commands(page):
    """Those of its blocks, and those that its text quotes."""
    quoted = [span for span in page.spans if span.startswith(("slipstream ", "make "))]
    return [
        *(words for block in page.blocks for words in block.commands),
        *(words for span in quoted for words in commands_in(re.sub(r"\[(?=-)|]", "", span))),
    ]


@each_page
def test_commands_exist_and_take_their_flags(page):
    targets = re.search(r"^\.PHONY:(.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    for program, *words in typed_commands(page):
        if program == "slipstream":
            assert_is_understood(words)
        elif program == "make":
            assert words[0] in targets


def test_the_table_of_commands_has_them_all_and_no_others():
    cells = re.findall(r"^\| (`.*?) \| ", page("cli.md").text.partition("## Reaching")[0], re.MULTILINE)
    listed = set()
    for span in re.findall("`(.*?)`", "".join(cells)):
        first, *rest = re.sub(r"[][]", "", span).split()
        is_group = isinstance(COMMANDS[first,], click.Group)
        for path in [(first, verb) for verb in rest.pop(0).split(r"\|")] if is_group else [(first,)]:
            assert_is_understood([*path, *" ".join(rest).replace(r"\|", " ").split()])
            listed.add(path)
    assert listed == {path for path, command in COMMANDS.items() if not isinstance(command, click.Group)}


@pytest.mark.parametrize(("title", "command"), [("The server", "serve"), ("A worker", "worker")])
def test_the_settings_are_those_of_the_command_with_its_defaults_and_variables(title, command):
    rows = re.findall(r"^\| `(--[\w-]+)` \| (.*?) \| (.*)", page("settings.md").section(title), re.MULTILINE)
    options = {option.opts[0]: option for option in COMMANDS[command,].params}
    assert sorted(flag for flag, _, _ in rows) == sorted(options)
    for flag, default, rest in rows:
        option = options[flag]
        if option.show_default is True and isinstance(option.default, str | int | float):
            assert default == f"`{str(option.default).lower()}`", flag
        else:
            assert not re.fullmatch("`[^`]*`", default), flag
        assert bool(option.envvar) != ("has no variable" in rest), flag
        assert re.findall(r"^`(AIRFLOW_\w+)` \|", rest) == list(option.envvar or ())[1:], flag


def test_the_variables_exist():
    source = "".join(file.read_text() for file in ROOT.glob("service/**/*.py"))
    known = {name for command in COMMANDS.values() for each in command.params for name in each.envvar or ()}
    named = set(re.findall(r"SLIPSTREAM_[A-Z_]+", "".join(each.text for each in PAGES)))
    assert named - known <= set(re.findall(r"SLIPSTREAM_[A-Z_]+", source))


def is_route(method, path):
    """`path` has values or placeholders for its parameters, and may use the manual's abbreviations."""
    for short, long in (
        ("LOG", "TASK/logs/1"),
        ("TASK", "RUN/taskInstances/t"),
        ("RUN", "DAG/dagRuns/r"),
        ("DAG", "/dags/d"),
    ):
        path = re.sub(f"^{short}", long, path)
    return any(
        re.fullmatch(re.sub(r"{\w+}", "[^/]+", route), prefix + urlsplit(path).path)
        for route, methods in (API | {"/openapi.json": ["get"]}).items()
        for prefix in ("", "/api/v2")
        if method.lower() in methods
    )


@each_page
def test_routes_exist(page):
    for span in page.spans:
        if found := re.fullmatch(r"(GET|POST|PUT|PATCH|DELETE) (\S+)", span):
            assert is_route(*found.groups()), span


def test_the_tests_that_back_the_promises_exist():
    spans = [span for span in page("promises.md").spans if "test_" in span]
    assert spans
    for span in spans:
        if span.endswith(".py"):
            source = (ROOT / "tests" / span).read_text()
        else:
            assert f"def {span}" in source


def test_the_warehouse_page_quotes_its_files():
    def flat(text):
        return " ".join(text.split())

    guide = page("warehouse/README.md")
    files = flat("".join(file.read_text() for file in guide.path.parent.glob("*.py")))
    quotes = [flat(block.text) for block in guide.blocks if block.language in ("python", "sql")]
    assert quotes and [quote for quote in quotes if quote not in files] == []


@pytest.mark.parametrize(("language", "read"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_data_is_well_formed(language, read):
    found = [read(block.text) for block in BLOCKS if block.language == language]
    assert found and all(isinstance(each, dict) for each in found)


@pytest.mark.parametrize("name", ["docs/architecture.md", "docs/reference/runner.md", "CONTRIBUTING.md"])
def test_the_source_files_that_the_design_names_exist(name):
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / name).read_text())
    assert paths
    assert [
        path
        for path in paths
        if not ((ROOT / path).exists() or (ROOT / "service/slipstream" / path).exists())
    ] == []
