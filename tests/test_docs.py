import re
import shlex
import shutil
from pathlib import Path

import pytest
import scans
from support import REPOSITORY, SMALL, command, shape

from pointurrl.cli.main import _parser
from pointurrl.training.config import as_words, composed, parse

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("pointurrl")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_use_real_keys(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for program, *words in commands(page):
        if program == "pointurrl":
            assert _parser().parse_args(words)
        else:
            overrides = parse([word for word in words if word != "-m"], sweep=True)
            assert composed(as_words(override for override in overrides if not override.is_sweep_override()))


@pytest.mark.slow
def test_the_python_examples_run(capsys):
    exec("".join(blocks(REPOSITORY / "docs/python.md", "python")), {})
    assert "(2048, 3) 1408" in capsys.readouterr().out


@pytest.mark.slow
def test_the_command_examples_run():
    scans.objects(Path("scans")), scans.save("query.ply", shape(0))
    for name in ("configuration", "own-data", "sharing", "completion"):
        shutil.rmtree("runs/pre", ignore_errors=True)
        for program, *words in commands(page := REPOSITORY / f"docs/{name}.md"):
            result = command(program, *words, *(SMALL if program == "pointurrl-train" else ()))
            assert result.returncode == 0, result.stderr
        exec("".join(blocks(page, "python")), {})
