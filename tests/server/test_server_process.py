"""Starting the server, and what is left when it ends."""

import os
import subprocess
import sys

import psutil
import pytest
from editor import SERVER, Editor, until
from pytest_lsp import ClientServerConfig
from scripts import FREEZE, MODEL


async def started(project, *words, pid=None, **variables):
    editor = Editor(await ClientServerConfig([*SERVER, *words], server_env={**os.environ, **variables}).start())
    await editor.start(project.root.resolve(), pid=pid)
    return editor


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the server starts no worker by default")
@pytest.mark.asyncio
@pytest.mark.parametrize("ending", ["shutdown", "closed pipe", "editor killed", "server killed"])
async def test_no_process_is_left_behind(project, tmp_path, ending):
    (scratch := tmp_path / "scratch").mkdir()
    # It stands for an editor whose other children keep the pipe open.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stand_in:
        editor = await started(project, pid=stand_in.pid, TMPDIR=str(scratch))
        server, pipes = editor.process, editor.client._server
        # In a project with nothing to verify, the worker waits without having loaded a library.
        editor.open(project.root / "train.py", *((MODEL, FREEZE) if ending == "server killed" else ["x = 1\n"]))
        await until(lambda: list(scratch.glob("*/job-*")) or editor.summaries(project.root.resolve()))
        children = server.children(recursive=True)
        assert len(children) >= 2
        if ending == "shutdown":
            await editor.client.shutdown_session()
            assert pipes.returncode == 0
        elif ending == "closed pipe":
            pipes.stdin.close()
        elif ending == "editor killed":
            stand_in.kill()
            stand_in.wait()
        else:
            server.kill()
        await until(lambda: all(map(is_gone, [server, *children])))
    assert not list(scratch.iterdir())
    await editor.client.stop()


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["--no-build"], {}, None),
        ([], {"FREEZELINT_CONFINE": "none"}, "allow-unconfined"),
        (["--python", "no-such-python"], {}, "no such interpreter"),
    ],
)
async def test_where_no_code_may_run(project, words, variables, message):
    editor = await started(project, *words, **variables)
    script = editor.open(project.root / "train.py", MODEL, FREEZE, "model.requires_grad_ = False\n")
    assert "2 unverified" in await editor.checked(project.root.resolve())
    assert [code for code, _ in script.problems] == ["FZ002", "FZ201"]
    if message:
        assert message in (await until(lambda: editor.messages))[0]
    else:
        assert not editor.process.children()
    await editor.client.shutdown_session()
    await editor.client.stop()


def test_without_the_extra_only_the_server_is_refused(project):
    project.write("train.py", MODEL, FREEZE)
    code = """import sys
sys.modules["pygls"] = sys.modules["lsprotocol"] = None
from freezelint.cli import main
assert main(["check", "--no-build"]) == 0
assert not [name for name in sys.modules if name.startswith("freezelint.server")]
sys.exit(main(["server"]))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert done.stderr.endswith('pip install "freezelint[server]"\n')
