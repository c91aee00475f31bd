"""docs/libraries.md names every library, dialect and field, and its settings work."""

import dataclasses
import re

from hub_models import write_models
from projects import REPOSITORY
from toy import LLAMA

from freezelint.files.catalogue import Argument, Consumer, libraries
from freezelint.names.dialects import DIALECTS

PAGE = (REPOSITORY / "docs" / "libraries.md").read_text(encoding="utf-8")


def test_nothing_is_left_out():
    fields = {field.name for cls in (Argument, Consumer) for field in dataclasses.fields(cls)}
    assert not [word for word in (*DIALECTS, *fields - {"key", "section"}) if f"`{word}`" not in PAGE]
    with_patterns = {library["name"] for library in libraries().values()} - {"PyText"}
    assert not [name for name in with_patterns if f"\n| {name} |" not in PAGE]


def test_the_settings(project):
    write_models(project)
    project.write("pyproject.toml", *re.findall(r"^```toml\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    project.write("train.py", LLAMA, 'import ourtools\nourtools.pin(llama(), ["mlp", "attn"])\n')
    project.write("runs/a.yaml", "pretrained: models/llama\ntrain: {frozen: [model., modle.]}\nlora: [v_porj]\n")
    project.write("settings.py", "import dataclasses\n\n@dataclasses.dataclass\nclass TrainConfig:\n    epochs: int\n")
    project.write("jobs/a.json", '{"epohcs": 1}')
    found = {(each["path"], each["line"], each["code"], each["severity"]) for each in project.check()["diagnostics"]}
    assert found == {
        ("train.py", 7, "FZ101", "error"),
        ("runs/a.yaml", 2, "FZ101", "error"),
        ("runs/a.yaml", 3, "FZ101", "warning"),
        ("jobs/a.json", 1, "FZ301", "error"),
    }
