"""What can be checked of every page without running it. tests/manual follows the tutorial and the recipes."""

import ast
import inspect
import re

import pytest
import typer

from tests.manual.pages import DOCS, PAGES, ROOT, blocks
from urbanloc import Region, Workspace
from urbanloc.platform import cli

QUERIES = [query for page in PAGES for _, query in blocks(page, "sql") if query.startswith("select")]
OTHER_PROGRAMS = {"--build-arg", "--gps-accuracy", "--scale"}
"""Options that pages name on their own, and that are not ours."""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def program():
    return typer.main.get_command(cli.program())


def links(page):
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


def options_of(command, deep=False):
    own = {"--help", *(name for parameter in command.params for name in parameter.opts + parameter.secondary_opts)}
    return own.union(*(options_of(each, deep) for each in getattr(command, "commands", {}).values() if deep))


def faults_in(line, program):
    """Of a command line without the program's name, in which capitals stand for what the reader fills in."""
    words, command = re.sub(r"""(["']).*?(\1|$)|[\[\],]""", " ", line).split(), program
    while words and hasattr(command, "commands") and words[0].isalpha() and words[0].islower():
        if (command := command.commands.get(words.pop(0))) is None:
            return [line]
    known = options_of(command, deep=bool(words) and not words[0].startswith("-"))
    return [f"{word} in {line}" for word in words if word.startswith("--") and word.partition("=")[0] not in known]


@each_page
def test_links_lead_somewhere(page):
    for linked, anchor in links(page):
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], linked


def test_the_readme_leads_to_every_page():
    indexes = (PAGES[0], DOCS / "architecture.md", DOCS / "benchmarks.md")
    assert {page.resolve() for page in PAGES[1:]} <= {linked for index in indexes for linked, _ in links(index)}


@each_page
def test_every_command_and_option_exists(page, program):
    text = page.read_text().replace("\\\n", " ")
    code = [code for _, code in re.findall(r"^(```sh\n)(.*?)^```$", text, re.DOTALL | re.MULTILINE)]
    code += re.findall(r"^    (?!kubectl).*", text, re.MULTILINE)
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", text))]
    lines = re.findall(r"(?<![\w/=-])urbanloc ([^\n#|&;)>]*)", "\n".join(code + spans))
    lines += [span for span in spans if " " in span and span.split()[0] in program.commands]
    assert [fault for line in lines for fault in faults_in(line, program)] == []
    if "benchmarks" not in (page.stem, page.parent.name):
        assert {span.split()[0] for span in spans if span.startswith("--")} <= options_of(
            program, True
        ) | OTHER_PROGRAMS


@pytest.mark.parametrize(
    "line", ["biuld town", "ingest photo town", "build town --onyl poses", "jobs list --at-once 2"]
)
def test_a_mistyped_command_would_be_noticed(program, line):
    assert faults_in(line, program)


@each_page
def test_python_examples_call_what_exists(page):
    for _, code in blocks(page, "python"):
        for call in (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)):
            if named := re.fullmatch(r"(workspace|region|town|.*\.region\([^()]*\))\.(\w+)", ast.unparse(call.func)):
                method = getattr(Workspace if named[1] == "workspace" else Region, named[2])
                inspect.signature(method).bind(None, *call.args, **{keyword.arg: None for keyword in call.keywords})


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_example_queries_run(workspace, query):
    assert len(workspace.sql(query).columns) > 0


def test_the_sql_reference_has_the_columns_of_every_view_and_no_others(workspace, stores):
    sections = dict(re.findall(r"^### `(\w+)`$(.*?)(?=^#|\Z)", (DOCS / "sql.md").read_text(), re.DOTALL | re.MULTILINE))
    documented = {
        name: {"id", "region", *re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE)))}
        for name, section in sections.items()
    }
    views = [name for name, _ in stores.db.rows("schema.views")]
    assert documented == {name: set(workspace.sql(f"select * from {name} limit 0").columns) for name in views}
