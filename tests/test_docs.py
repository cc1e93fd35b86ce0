"""The manual's examples run and print what it shows, and its links lead somewhere."""

import re
import tomllib

import pytest
import typer
from manual import PAGES, ROOT, agree, blocks, commands, links, prose, run

import jaxqr
from jaxqr import cli, tomlfile
from jaxqr.study import config

COMMANDS = typer.main.get_command(cli.app).commands
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ +(.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_examples_print_what_is_shown(page, tmp_path):
    found, printed = blocks(page), run(page, tmp_path)
    remedy = f"run python tests/manual.py {page.relative_to(ROOT)}, and check the sentences"
    assert not found or found[0].language != "text", "the first block has nothing to print it"
    for block, output, after in zip(found, printed, [*found[1:], None], strict=False):
        if after and after.language == "text":
            assert output, f"line {after.line} shows output that nothing prints"
            assert agree(after.content, output), f"line {after.line}: {remedy}\n{output}"
        elif block.language == "python":
            assert not output, f"line {block.line} prints, so a text block must follow it"


def test_stale_output_is_noticed():
    assert agree("slope  0.417 on 60 rows", "slope 0.418 on 60 rows")
    for stale in ["slope 0.419 on 60 rows", "slope -0.417 on 60 rows", "slope 0.417 on 61 rows"]:
        assert not agree(stale, "slope 0.417 on 60 rows")


@every_page
def test_what_is_too_slow_to_run_is_well_formed(page):
    for block in blocks(page):
        for name, *words in commands(block):
            given = COMMANDS[name].make_context(name, words).params
            if name == "simulate" and not given["config"].endswith(".toml"):
                assert given["config"] in config.shipped()
        if block.language == "toml" and "[design]" in block.content:
            tomlfile.validate(tomllib.loads(block.content), config.Config, source=page.name)
    text = page.read_text(encoding="utf-8")
    for path in re.findall(r"\b(?:experiments|tests)/[\w/]+\.(?:py|R|sh)\b", text):
        assert (ROOT / path).exists(), path


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert set(others) <= {ROOT / path for path, _ in links(readme)}


def test_the_changelog_starts_at_this_version():
    assert re.findall(r"(?m)^## (.*)", prose(ROOT / "CHANGELOG.md"))[0] == jaxqr.__version__


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_reference(name):
    page = prose(ROOT / "docs/command-line.md")
    options = {each for given in COMMANDS[name].params for each in given.opts if each[0] == "-"}
    assert options
    assert options <= set(re.findall(r"`(--[\w-]+)", page))


def test_every_key_of_a_study_is_in_the_reference():
    page = prose(ROOT / "docs/study-reference.md")
    tables = tomlfile.Table.__subclasses__()
    keys = {k for each in tables if each.__module__ == config.__name__ for k in each.model_fields}
    assert "slopes" in keys
    assert keys <= set(re.findall(r"`\[*(\w+)\]*`", page))
