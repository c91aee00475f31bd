"""Hydra configs are composed without Hydra and checked without an entry script."""

import random

import pytest
import yaml
from toy import place, position

from freezelint.configs.documents import Documents
from freezelint.configs.hydra import Composer
from freezelint.configs.interpolation import interpolated
from freezelint.files.reader import Reader

MODELS = """
    from torch import nn

    class Tower(nn.Module):
        def __init__(self, width: int, depth=2, head=None, with_tracker=False):
            super().__init__()
            self.aggregator = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
            self.head = head or nn.Linear(width, 1)
            if with_tracker:
                self.tracker = nn.Linear(width, 1)
"""
PRIMARY = "defaults:\n  - model: small\n  - optim: plain\n  - experiment: null\n  - _self_\nwidth: 4\n"
SMALL = "_target_: nets.Tower\nwidth: ${width}\nhead: {_target_: torch.nn.LayerNorm, normalized_shape: '${..width}'}\n"


@pytest.fixture
def tree(project):
    project.write("nets.py", MODELS)
    project.write("conf/train.yaml", PRIMARY)
    project.write("conf/model/small.yaml", SMALL)
    project.write("conf/model/tracking.yaml", "defaults: [small]\nwith_tracker: true\n")
    project.write("conf/optim/plain.yaml", "frozen_module_names: ['aggregator*']\n")
    return project


def test_vggt_keys_need_no_settings(tree):
    optim = tree.write(
        "conf/optim/plain.yaml",
        """
        frozen_module_names:
          - "*agregator*"
          - head|aggregator.2
        options:
          weight_decay:
            - param_names: ['*.bias', 'head.wieght']
        """,
    )
    for paths in ([], ["conf/optim/plain.yaml"], ["conf/train.yaml"]):
        report = tree.check(*paths)
        assert report.verdicts == {
            **dict.fromkeys(("*agregator*", "aggregator.2", "head.wieght"), "dead"),
            **dict.fromkeys(("head", "*.bias"), "matched"),
        }
    assert place(report.site("*agregator*")) == position(optim, '"*agregator*"')


def test_an_interpolated_list_is_reported_where_it_is_written(tree):
    primary = tree.write("conf/train.yaml", PRIMARY, "parts: [haed]\n")
    tree.write("conf/optim/plain.yaml", "frozen_module_names: ${parts}\n")
    site = tree.check().site("haed")
    assert (site["path"], place(site), site["verdict"]) == ("conf/train.yaml", position(primary, "haed"), "dead")


def test_another_option_may_be_meant_for_another_model(tree):
    tree.write("conf/optim/tracks.yaml", "frozen_module_names: [tracker, trakcer]\n")
    report = tree.check()
    assert (report.verdicts["tracker"], report.verdicts["trakcer"]) == ("matched", "dead")
    assert "optim=tracks" in report.only("FZ101")["message"]


def test_an_option_may_be_meant_for_the_last_of_many_models(tree):
    for index in range(8):
        tree.write(f"conf/model/deep{index}.yaml", SMALL)
    tree.write("conf/model/tracking.yaml", SMALL, "with_tracker: true\n")
    tree.write("conf/optim/tracks.yaml", "frozen_module_names: [tracker]\n")
    assert tree.check().verdicts["tracker"] == "matched"


def test_an_experiment_is_composed_over_the_primary_config(tree):
    tree.write(
        "conf/experiment/deep.yaml",
        "# @package _global_\ndefaults:\n  - override /model: tracking\n",
        "model: {depth: 4}\noptim:\n  frozen_module_names: [tracker, aggregator.3, aggregator.4]\n",
    )
    verdicts = tree.check().verdicts
    assert [verdicts[name] for name in ("tracker", "aggregator.3", "aggregator.4")] == ["matched", "matched", "dead"]


@pytest.mark.parametrize("depth", ["???", "${oc.env:DEPTH}", "${model.depth}"])
def test_an_unknown_depth_leaves_a_miss_unverified(tree, depth):
    tree.write("conf/model/small.yaml", SMALL, f"depth: {depth}\n")
    tree.write("conf/optim/plain.yaml", "frozen_module_names: [aggregator.11]\n")
    assert tree.check("conf/optim/plain.yaml").verdicts == {"aggregator.11": "unverified"}


def test_a_project_that_reads_the_key_itself_may_match_otherwise(tree):
    tree.write("apply.py", "def apply(cfg):\n    return cfg.optim.frozen_module_names\n")
    tree.write("conf/optim/plain.yaml", "frozen_module_names: [aggreg, agregator]\n")
    assert tree.check().verdicts == {"aggreg": "unverified", "agregator": "dead"}


def test_target_arguments(tree):
    small = tree.write("conf/model/small.yaml", "_target_: nets.Tower\nwidth: wide\ndepht: 3\n")
    tree.write("conf/model/bare.yaml", "_target_: nets.Tower\n")
    tree.write("conf/optim/plain.yaml", "optimizer:\n  _target_: torch.optim.AdamW\n  lr: 1e-4\n  weight_decya: 0\n")
    report = tree.check()
    found = {(each["code"], each["path"], *place(each)) for each in report["diagnostics"]}
    assert found == {
        ("FZ303", "conf/model/small.yaml", *position(small, "wide")),
        ("FZ301", "conf/model/small.yaml", *position(small, "depht")),
        ("FZ302", "conf/model/bare.yaml", 1, 11),
        ("FZ301", "conf/optim/plain.yaml", 4, 3),
    }


def test_code_may_add_and_remove_arguments(tree):
    tree.write("conf/model/small.yaml", "_target_: nets.Tower\nlabel: a\n")
    tree.write("build.py", "def build(cfg):\n    cfg.model.pop('label')\n    return instantiate(cfg.model, width=3)\n")
    assert not tree.check().problems


def generated(rng):
    """A tree of configs that uses each form of the defaults list."""

    def body(name):
        return {key: rng.choice([name, [name], {"inner": name}, "${anchor}"]) for key in rng.sample("pqr", 2)}

    def with_self(entries):
        at = rng.randint(0, len(entries))
        return [*entries[:at], "_self_", *entries[at:]] if rng.random() < 0.7 else entries

    files = {"base": {"anchor": "top", "shared": {"p": "base"}}}
    for group in ("a", "b", "a/c"):
        for option in ("one", "two"):
            files[f"{group}/{option}"] = {f"{group[-1]}_{key}_{option}": value for key, value in body(option).items()}
    files["a/one"]["defaults"] = with_self([{rng.choice(["c", "c@moved", "c@_here_", "c@_global_.far"]): "two"}])
    files["b/two"]["defaults"] = with_self(["one", *rng.choice([[], ["/a/c/one"], ["/a/c/one@there"]])])
    files["trial/go"] = {"defaults": [{"override /b": "two"}], "shared": {"p": "trial"}}
    entries = ["base", {rng.choice(["a", "a@x.y"]): "one"}, {"b": "one"}, {"optional gone": "no"}]
    files["main"] = {"defaults": with_self([*entries, {"trial": rng.choice([None, "go"])}]), "shared": {"p": "main"}}
    headers = {"trial/go": "_global_", "b/one": rng.choice(["", "elsewhere", "_global_"])}
    return {
        name: (f"# @package {headers[name]}\n" if headers.get(name) else "") + yaml.safe_dump(content)
        for name, content in files.items()
    }


@pytest.mark.filterwarnings("ignore")
def test_composition_agrees_with_hydra(tmp_path):
    from hydra import compose, initialize_config_dir
    from omegaconf import OmegaConf

    for seed in range(25):
        folder = tmp_path / str(seed)
        for name, text in generated(random.Random(seed)).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.yaml").write_text(text)
        with initialize_config_dir(str(folder), version_base="1.3"):
            real = OmegaConf.to_container(compose("main"), resolve=True)
        ours = Composer([str(folder)], Documents([], [], Reader()).load).compose(str(folder / "main.yaml"))
        assert interpolated(ours.root).plain() == real, seed


def test_code_may_build_the_inner_tables_itself(project):
    inner = "  schedule:\n    _target_: torch.optim.lr_scheduler.ReduceLROnPlateau\n    of_another_version: 1\n"
    project.write("train.yaml", "model:\n  _target_: builtins.dict\n" + inner)
    assert {code for code, _ in project.check().problems} == {"FZ301", "FZ302"}
    project.write("build.py", "def build(cfg):\n    return instantiate(cfg.model, _recursive_=False)\n")
    report = project.check()
    assert len(report.problems) == 1 and report.only("FZ301")["severity"] == "warning"


def test_an_option_that_includes_others_of_its_group_is_no_cycle(project):
    project.write("conf/train.yaml", "defaults:\n  - data: one\n")
    project.write("conf/data/one.yaml", "_target_: torch.nn.Identity\n")
    project.write("conf/data/both.yaml", "defaults:\n  - /data@first: one\n  - /data@second: one\n")
    assert project.check().problems == []


def test_a_group_of_one_primary_config_is_no_option_in_another(project):
    project.write("conf/train.yaml", "defaults:\n  - model: plain\n  - model/head: small\n  - model/loss: mean\n")
    project.write("conf/test.yaml", "defaults:\n  - model: plain\n  - model/loss: mean\n")
    project.write("conf/model/plain.yaml", "name: plain\n")
    project.write("conf/model/loss/mean.yaml", "name: mean\n")
    project.write("conf/model/head/small.yaml", "_target_: torch.nn.Linear\nin_features: 2\nout_features: 2\n")
    assert project.check().problems == []


def test_an_empty_option_and_a_placeholder_fill_a_field(project):
    project.write("nets.py", MODELS.replace("head=None,", "*, head,"))
    project.write("conf/train.yaml", "defaults:\n  - model: small\n")
    project.write("conf/model/small.yaml", "defaults:\n  - head: none\n_target_: nets.Tower\nwidth: ??\n")
    project.write("conf/model/head/none.yaml", "")
    assert project.check().problems == []


@pytest.mark.parametrize(
    ("start", "errors"),
    [("hydra.utils.get_class(cfg._target_)(cfg)", []), ("hydra.utils.instantiate(cfg)", ["FZ302", "FZ301"])],
)
def test_a_target_that_is_handed_its_whole_table(project, start, errors):
    project.write("work.py", "import torch\nclass Trainer:\n    def __init__(self, cfg): ...\n")
    project.write("train.py", f"import hydra\n@hydra.main('conf', 'train')\ndef main(cfg):\n    {start}\n")
    project.write(
        "conf/train.yaml", "_target_: work.Trainer\ndefaults: [_self_]\nepochs: 3\nhydra:\n  run: {dir: out}\n"
    )
    assert project.check().errors == errors


def test_a_target_is_imported_from_the_folder_of_the_script(project):
    project.write("app/model/nets.py", MODELS)
    project.write("app/train.py", "import hydra\n@hydra.main(config_path='../conf')\ndef main(cfg): ...\n")
    project.write("conf/model/small.yaml", "_target_: model.nets.Tower\nwidth: 4\ndepht: 3\n")
    assert "depht" in project.check("conf").only("FZ301")["message"]


def test_a_constant_is_no_correction_for_a_target(project):
    project.write("nets.py", MODELS, "TOWERS = ['small']\nMODELS = ['tower']\n")
    project.write("conf/model/small.yaml", "_target_: nets.Model\nwidth: 4\n")
    assert "nets.Model cannot be imported: nets has no Model" in project.check("conf").only("FZ002")["message"]


def test_gradient_clipping_may_name_a_head_that_is_switched_off(tree):
    configs = "{module_name: [aggregator, tracker]}, {module_name: agregator}"
    tree.write("conf/optim/plain.yaml", f"gradient_clip:\n  configs: [{configs}]\n")
    assert tree.check().verdicts == {"aggregator": "matched", "tracker": "spare", "agregator": "dead"}
