"""Runs a page of the manual. `python tests/manual.py PAGE...` renews its output and figures.

A page's `python` blocks and `jaxqr fit` commands run in order, in an empty folder. A `text` block
holds what the block before it prints. A `toml` block that starts with `# NAME.toml` is that file.
"""

import io
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from math import isclose
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(-?\d+\.\d+)")


class Block(NamedTuple):
    language: str
    content: str
    line: int


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return [Block(*f.groups(), text.count("\n", 0, f.start(2))) for f in FENCE.finditer(text)]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """The path and the anchor of each link within the project."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub("`[^`\n]*`", "", prose(page)))
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def commands(block):
    """The words of each `jaxqr` command in a shell block."""
    lines = block.content.replace("\\\n", " ").splitlines() if block.language == "sh" else []
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxqr ")]


def run(page, folder):
    """What each of the page's blocks prints."""
    # A real module, since pickles and dataclasses look theirs up.
    module = sys.modules["manual_page"] = ModuleType("manual_page")
    try:
        with chdir(folder):
            return [_printed(block, page, vars(module)) for block in blocks(page)]
    finally:
        del sys.modules[module.__name__]
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


def _printed(block, page, variables):
    with redirect_stdout(io.StringIO()) as output:
        if block.language == "python":
            # Blank lines make a traceback give the page's own line numbers.
            exec(compile("\n" * block.line + block.content, page, "exec"), variables)
        if block.language == "toml" and (name := re.match(r"# (\w+\.toml)\n", block.content)):
            Path(name[1]).write_text(block.content, encoding="utf-8")
        for words in commands(block):
            if words[0] == "fit":
                _command(words)
    return re.sub(r"(?m) +$", "", output.getvalue())


def _command(words):
    from jaxqr import cli

    with redirect_stderr(io.StringIO()) as errors:
        try:
            cli.run(words)
        except SystemExit as ended:
            if ended.code:
                raise AssertionError(f"jaxqr {shlex.join(words)}: {errors.getvalue()}") from None


def agree(shown, printed):
    """But for spacing, and for what another processor may change in a decimal.

    Its last digit may round either way, and draws are solved only to 0.01 standard errors.
    """
    first, second = NUMBER.split(shown), NUMBER.split(printed)
    if [part.split() for part in first[::2]] != [part.split() for part in second[::2]]:
        return False
    return all(
        isclose(float(a), float(b), rel_tol=1e-3, abs_tol=1.5 * 0.1 ** len(a.partition(".")[2]))
        for a, b in zip(first[1::2], second[1::2], strict=True)
    )


def renew(page):
    with tempfile.TemporaryDirectory() as folder:
        before = iter(["", *run(page, folder)])
        for path, _ in links(page):
            if path.endswith(".png") and Path(folder, path).exists():
                shutil.copyfile(Path(folder, path), page.parent / path)

    def renewed(fence):
        printed = next(before)
        return f"```text\n{printed}```" if fence[1] == "text" else fence[0]

    page.write_text(FENCE.sub(renewed, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    import conftest  # noqa: F401  (the tests' settings)

    for name in sys.argv[1:]:
        renew(Path(name).resolve())
