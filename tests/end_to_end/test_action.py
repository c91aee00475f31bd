"""The GitHub Action: its shell steps run for real, and actionlint reads it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from scripts import FREEZE, MODEL

REPOSITORY = Path(__file__).parent.parent.parent
ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())


def run_step(step, values, workspace, **variables):
    def filled(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: values[found[1]], text)

    own = {name: filled(value) for name, value in step.get("env", {}).items()}
    return subprocess.run(
        ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", filled(step["run"])],
        cwd=workspace / filled(step.get("working-directory", ".")),
        env={**os.environ, "GITHUB_WORKSPACE": str(workspace), **variables, **own},
        capture_output=True,
        text=True,
    )


def test_the_steps(project, tmp_path):
    install, check = ACTION["runs"]["steps"]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    runner = {"RUNNER_TEMP": str(tmp_path / "runner temp"), "GITHUB_OUTPUT": str(tmp_path / "output"), "PATH": path}
    done = run_step(install, {}, project.root, GITHUB_ACTION_PATH=str(REPOSITORY), **runner)
    assert done.returncode == 0, done.stderr
    name, _, linter = (tmp_path / "output").read_text().strip().partition("=")

    def run(**inputs):
        values = {f"inputs.{key}": inputs.get(key, given["default"]) for key, given in ACTION["inputs"].items()}
        return run_step(check, {**values, f"steps.install.outputs.{name}": linter}, project.root, **runner)

    project.write("jobs/my train.py", MODEL, FREEZE)
    inputs = {"working-directory": "jobs", "python": sys.executable}
    done = run(**inputs, **{"args": "'my train.py' -- '$(touch expanded)'", "sarif-file": "out/found.sarif"})
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("::error title=FZ101 dead-pattern,file=jobs/my train.py,line=6,")
    assert json.loads(Path("jobs/out/found.sarif").read_text())["runs"][0]["results"][0]["ruleId"] == "FZ101"
    assert not Path("jobs/expanded").exists()
    assert run(args="--no-build").returncode == 0
    assert run(args="'unclosed").returncode == run(args="absent.py").returncode == 2


def recipes():
    return re.findall(r"^```yaml\n(.*?)^```", (REPOSITORY / "docs" / "ci.md").read_text(), re.DOTALL | re.MULTILINE)


def test_the_recipes_name_real_hooks():
    hooks = {hook["id"] for hook in yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())}
    configs = [config for config in map(yaml.safe_load, recipes()) if "repos" in config]
    named = {hook["id"] for config in configs for hook in config["repos"][0]["hooks"]}
    assert named and named <= hooks


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint(project):
    """It checks an action's metadata through a workflow that uses it, and steps only inside a workflow."""
    subprocess.run(["git", "init", "-q"], check=True, env={"PATH": os.environ["PATH"]})
    shutil.copy(REPOSITORY / "action.yml", project.root)
    workflows = [re.sub(r"\S+/freezelint@\S+", "./", recipe) for recipe in recipes() if "runs-on" in recipe]
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    workflows.append(yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}))
    for number, workflow in enumerate(workflows):
        project.write(f".github/workflows/{number}.yml", workflow)
    done = subprocess.run(["actionlint"], capture_output=True, text=True)
    assert len(workflows) > 1 and done.returncode == 0, done.stdout + done.stderr
