"""Runs the commands of docs/transforms.md. --update-golden rewrites their output there."""

import re
import shlex
from pathlib import Path

from support.stages import AVX2

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/transforms.md"

COMMAND = re.compile(r"^\$ fusetune (.*)\n(?:(?!\$ |```).*\n)*", re.MULTILINE)
LEFT_OUT = re.compile(r"^(program |kernel \w+$|.* = argument ).*\n|  # order .*", re.MULTILINE)


def test_the_page_shows_what_its_commands_print(cli, monkeypatch, request):
    monkeypatch.setattr("fusetune.compiler.backend.host._cpu", lambda: AVX2)
    monkeypatch.chdir(ROOT / "examples")

    def rerun(command):
        output = re.sub(r"kernel \w+:", "kernel …:", cli.out("", *shlex.split(command[1])))
        return f"$ fusetune {command[1]}\n{LEFT_OUT.sub('', output)}"

    current, commands = COMMAND.subn(rerun, PAGE.read_text("utf-8"))
    assert commands
    if request.config.getoption("--update-golden"):
        PAGE.write_text(current, "utf-8")
    assert PAGE.read_text("utf-8") == current, "if this is meant, run with --update-golden"
