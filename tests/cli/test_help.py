"""Help, the version and shell completion."""

import re
import shlex
import subprocess

import pytest

from freezelint import __version__, cli


def printed(capsys, *words):
    with pytest.raises(SystemExit, match="0"):
        cli.main(words)
    return capsys.readouterr().out


def test_version(capsys):
    assert printed(capsys, "--version") == f"freezelint {__version__}\n"


@pytest.mark.parametrize("command", ["", "check", "show", "lock", "rule"])
def test_the_examples_in_help_are_valid(capsys, command):
    examples = re.findall(r"^  freezelint (.+?)(?:  .*)?$", printed(capsys, *command.split(), "--help"), re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(example.partition(" -- ")[0])
        options, unknown = cli.arguments.build_parser().parse_known_args(words)
        assert not unknown or options.command == "run"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("r", {"run", "rule"}),
        ("check --output-format git", {"github", "gitlab"}),
        ("run --on", {"--on-violation"}),
        ("rule FZ209", {"FZ209"}),
        ("show tr", {"train.py"}),
    ],
)
def test_bash_completion(project, capsys, typed, offered):
    project.write("train.py", "")
    assert cli.main(["completion", "bash"]) == 0
    asking = (
        f"COMP_WORDS=(freezelint {typed}); COMP_CWORD={len(typed.split())}; _shtab_freezelint; echo ${{COMPREPLY[@]}}"
    )
    done = subprocess.run(["bash"], input=f"{capsys.readouterr().out}\n{asking}", capture_output=True, text=True)
    assert set(done.stdout.split()) == offered, done.stderr
