"""FZ301 to FZ304: the fields of config classes, in calls and in the files that fill them."""

import json

import pytest
from hub_models import write_models
from toy import LLAMA, NET, place, position

CONFIGS = """
    from typing import List, Optional

    class ConfigBase:
        def __init__(self, **given):
            bases = [base for base in type(self).__mro__]
            fields = {name for base in bases for name in vars(base).get("__annotations__", ())}
            absent = [name for name in fields if name not in given and not hasattr(type(self), name)]
            if absent or set(given) - fields:
                raise TypeError(f"{absent} {set(given) - fields}")
            self.fields = fields
            vars(self).update(given)

        def _replace(self, **changes):
            return type(self)(**{**{name: getattr(self, name) for name in self.fields}, **changes})

    class Output(ConfigBase):
        folder: str = "out"
        quantize: bool = False

    class Basic(ConfigBase):
        name: str
        epochs: int = 1

    class Job(Basic):
        epochs = 2
        version: int
        seed: Optional[int] = None
        output: Output = Output()
        more: List[Output] = []

        def __init__(self, **given):
            if given["version"] < 5:
                assert "output" not in given
                given["output"] = Output(**{key: given.pop(key) for key in ("folder", "quantize") if key in given})
            super().__init__(**given)

    def config_from_json(cls, table):
        return cls(**table)
"""
DATACLASS = """
    import dataclasses
    from typing import Literal

    @dataclasses.dataclass
    class TrainConfig:
        data: str
        lr: float = 0.1
        steps: int = 10
        sloppy: int = 0.5
        weight_decay: int = 0
        device: str = "cpu"
        mode: Literal["cosine", "linear"] = "linear"
        layers: list[int] = dataclasses.field(default_factory=list)
        parts: list[str] = None

        def __post_init__(self):
            if isinstance(self.parts, str):
                self.parts = self.parts.split(",")
"""
HF = "import transformers, peft\nfrom transformers import BertConfig, AutoConfig\n"
WRONG = {
    "unknown": ("Job(name='a', version=5, epoch=1)", "FZ301", "epoch=", ["epochs"]),
    "misspelt and so missing": ("Job(nmae='a', version=5)", "FZ301", "nmae", ["name"]),
    "inherited and missing": ("Job(version=5)", "FZ302", "Job(v", []),
    "no version": ("Job(name='a')", "FZ302", "Job(n", []),
    "type": ("Job(name='a', version=5, epochs='3')", "FZ303", "'3'", []),
    "nested": ("Job(name='a', version=5, more=[Output(quantise=True)])", "FZ301", "quantise", ["quantize"]),
    "section in an old version": ("Job(name='a', version=4, output=Output())", "FZ304", "output=", []),
    "flat field in a new version": ("Job(name='a', version=5, folder='b')", "FZ304", "folder=", []),
    "replace": ("Basic(name='a')._replace(epohcs=2)", "FZ301", "epohcs", ["epochs"]),
    "never called": ("def later():\n    return Basic(name='a', epoch=2)", "FZ301", "epoch=", ["epochs"]),
    "dataclass": ("TrainConfig('a', stpes=2)", "FZ301", "stpes", ["steps"]),
    "dataclass missing": ("TrainConfig(lr=1)", "FZ302", "TrainConfig(lr", []),
    "dataclass list": ("TrainConfig('a', layers=[1, '2'])", "FZ303", "[1, '2']", []),
    "dataclass choice": ("TrainConfig('a', mode='cosnie')", "FZ303", "'cosnie'", []),
    "dataclass replace": ("dataclasses.replace(TrainConfig('a'), step=1)", "FZ301", "step=", ["steps"]),
    "dict": ("given = {'data': 'a', 'rl': 1}\nTrainConfig(**given)", "FZ301", "'rl'", ["lr"]),
    "PEFT": (HF + "peft.LoraConfig(lora_aplha=8)", "FZ301", "lora_aplha", ["lora_alpha"]),
    "PEFT type": (HF + "peft.LoraConfig(r='8')", "FZ303", "'8'", []),
    "transformers": (HF + "BertConfig(num_hidden_layer=2)", "FZ301", "num_hidden_layer", ["num_hidden_layers"]),
    "loaded": (HF + "AutoConfig.from_pretrained('models/llama', num_label=2)", "FZ301", "num_label", ["num_labels"]),
    "arguments": (HF + "transformers.TrainingArguments(learning_rat=1)", "FZ301", "learning_rat", ["learning_rate"]),
    "group": (
        NET + "    torch.optim.AdamW([{'params': model.parameters(), 'weight_decay_rate': 0}])",
        *("FZ301", "'weight_decay_rate'", ["weight_decay"]),
    ),
}
RIGHT = """
    Job(name="a", version=4, folder="b", quantize=True)
    Job(name="a", version=5, output=Output(folder="b"), seed=None)._replace(epochs=3)
    TrainConfig("a", lr=1, steps=1e3, sloppy=0.1, layers=(1, 2), parts="a,b", mode="constant")
    TrainConfig("a", weight_decay=0.01, device=0)
    TrainConfig(**open("absent.json").settings)
    try:
        TrainConfig("a", newer=1)
    except TypeError:
        pass
    def of_version(version):
        return Job(name="a", version=version, folder="b")
    def later():
        if transformers.__version__ < "4":
            return transformers.TrainingArguments(evaluate_during_trainin=True)
    config = BertConfig(num_levels=3, eoi_token_id=1, num_hidden_layer=2, hidden_size=8, hidden_sizes=[1], num_labels=2)
    print(config.num_hidden_layer)
    torch.optim.SGD([{"params": model.parameters(), "name": "all", "lr_scale": 2, "wd": 0}])
    def schedule(group):
        return group["wd"]
"""


@pytest.fixture(autouse=True)
def classes(project):
    project.write("configs.py", CONFIGS)
    project.write("settings.py", DATACLASS)
    write_models(project)


IMPORTS = "import dataclasses, json\nfrom configs import *\nfrom settings import TrainConfig\n"


@pytest.mark.parametrize(("code", "rule", "text", "suggestions"), WRONG.values(), ids=WRONG)
def test_wrong(project, code, rule, text, suggestions):
    report = project.check_script(IMPORTS, code)
    found = report.only(rule)
    assert len(report.problems) == 1 and found["severity"] == "error", report["diagnostics"]
    assert (place(found), found["suggestions"]) == (position(project.root / "train.py", text), suggestions)


def test_right(project):
    assert not project.check_script(IMPORTS, HF, NET, RIGHT).problems


def test_a_field_of_another_library_version_is_a_warning(project):
    found = project.check_script(HF, "transformers.TrainingArguments(evaluate_during_training=True)").only("FZ301")
    assert found["severity"] == "warning" and "another version" in found["text"]


@pytest.mark.parametrize(("value", "severity"), [("5", "warning"), ("'true'", "warning"), ("'false'", "error")])
def test_a_flag_that_works_as_it_was_meant_is_a_warning(project, value, severity):
    report = project.check_script(HF, f"transformers.TrainingArguments('out', logging_first_step={value})")
    assert report.only("FZ303")["severity"] == severity


def test_a_flag_that_its_class_refuses_is_an_error(project):
    script = """
        @dataclasses.dataclass
        class ModelConfig:
            bias: bool = False
            def __post_init__(self):
                assert isinstance(self.bias, bool)
        ModelConfig(bias=5)
    """
    assert project.check_script(IMPORTS, script).errors == ["FZ303"]


def test_a_module_that_no_script_imports_is_checked(project):
    project.write("presets.py", "from configs import Basic\n\ndef quick():\n    return Basic(name='a', epoch=1)\n")
    assert project.check().problems == [("FZ301", 4)]


@pytest.mark.parametrize("load", ["config_from_json(Job, {})", "Job(**{})"])
def test_json_that_a_script_loads(project, load):
    table = {"name": "a", "version": 5, "epoch": 1, "seed": "many", "more": [{"quantize": True}, {"foldre": "b"}]}
    config = project.write("job.json", json.dumps(table, indent=2))
    report = project.check_script(IMPORTS, load.format("json.load(open('job.json'))"))
    assert {(found["code"], found["path"], place(found)) for found in report["diagnostics"]} == {
        ("FZ301", "job.json", position(config, '"epoch"')),
        ("FZ303", "job.json", position(config, '"many"')),
        ("FZ301", "job.json", position(config, '"foldre"')),
    }


def test_yaml_that_the_argument_parser_loads(project):
    project.write("run.yaml", "data: a\nlearning_rate: 0.1\nstesp: 3\n")
    parser = "transformers.HfArgumentParser([TrainConfig, transformers.TrainingArguments])"
    found = project.check_script(IMPORTS, HF, f"{parser}.parse_yaml_file('run.yaml')").only("FZ301")
    assert (found["path"], found["line"], found["suggestions"]) == ("run.yaml", 3, ["steps"])


def test_files_that_the_settings_tie_to_a_class(project):
    project.write("pyproject.toml", '[tool.freezelint.configs.jobs]\nfiles = "jobs/*"\nschema = "configs:Job"\n')
    project.write("jobs/old.yaml", "name: a\nversion: 4\nfolder: b\nepochs: '3'\n")
    project.write("jobs/new.yaml", "version: 5\nfolder: b\n")
    found = {(each["code"], each["path"], each["line"]) for each in project.check()["diagnostics"]}
    assert found == {("FZ302", "jobs/new.yaml", 1), ("FZ304", "jobs/new.yaml", 2)}


def test_a_config_that_cannot_be_judged_gets_a_note(project):
    for name in "ab":
        project.write(f"{name}.json", json.dumps({"config": {"task": {"DocTask": {"epochs": 1}}}}))
    found = project.check().only("FZ002")
    assert "1 other table" in found["text"] and "install pytext" in found["text"]


def test_a_component_is_named_by_its_key(project):
    project.write("parts.py", "from configs import *\n\nclass Zipped(Output):\n    level: int = 1\n")
    project.write("pyproject.toml", '[tool.freezelint.configs.jobs]\nfiles = "jobs/*"\nschema = "parts:Job"\n')
    outputs = {"right": {"Zipped": {"level": 2}}, "field": {"Zipped": {"levle": 2}}, "slip": {"Zippde": {}}}
    for name, output in {**outputs, "other": {"Plugin": {}}}.items():
        project.write(f"jobs/{name}.json", json.dumps({"name": "a", "version": 5, "output": output}))
    found = {each["path"]: (each["code"], each["suggestions"]) for each in project.check()["diagnostics"]}
    assert found == {
        "jobs/field.json": ("FZ301", ["level"]),
        "jobs/slip.json": ("FZ301", ["Zipped"]),
        "jobs/other.json": ("FZ002", []),
    }


def test_a_saved_adapter_has_only_slips(project):
    saved = {"peft_type": "LORA", "r": 8, "lora_aplha": 16, "of_a_newer_version": True, "loftq_config": {}}
    project.write("adapter_config.json", json.dumps(saved))
    report = project.check()
    assert report.only("FZ301")["suggestions"] == ["lora_alpha"] and len(report["diagnostics"]) == 1


def test_yaml_under_a_schema_of_hydra(project):
    stored = "ConfigStore.instance().store(name='base', node=TrainConfig)\n"
    project.write("train.py", IMPORTS, "import torch\nfrom hydra.core.config_store import ConfigStore\n", stored)
    project.write("conf/config.yaml", "defaults: [base, _self_]\nstpes: 3\nlr: fast\nsloppy: ${oc.env:RATE}\n")
    assert project.check("conf").problems == [("FZ301", 2), ("FZ303", 3)]


def test_a_loader_that_is_not_installed(project):
    project.write("run.json", '{"data": "a", "stpes": 3}')
    load = "import absent\nabsent.from_dict(TrainConfig, json.load(open('run.json')))"
    assert project.check_script(IMPORTS, load).only("FZ301")["path"] == "run.json"


def test_a_misspelt_target(project):
    project.write("train.yaml", "one:\n  _target_: torch.optim.AdmaW\nother:\n  _target_: torch.optim.Shampoo\n")
    report = project.check()
    assert report.only("FZ301")["suggestions"] == ["torch.optim.AdamW"]
    assert "Shampoo" in report.only("FZ002")["message"]


def test_other_settings_start_no_worker(project):
    project.write(
        "serve.py",
        LLAMA.replace("LlamaConfig(**sizes, **options)", "None"),
        """
        import dataclasses

        @dataclasses.dataclass
        class ServerConfig:
            port: int = 80

        print(ServerConfig(prot="80"))
        """,
    )
    assert not project.check("serve.py", python="/no/such/python")["diagnostics"]


def test_a_misspelt_keyword_is_fixed(project):
    script = project.write("train.py", IMPORTS, "TrainConfig('a', stpes = 2)  # kept\n")
    assert project.command("check", "train.py", "--fix", "--unsafe-fixes").returncode == 0
    assert script.read_text().endswith("TrainConfig('a', steps = 2)  # kept\n")
