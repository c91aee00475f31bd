"""The search for options that give a model and lead to a site, and its bounds."""

import pytest
from parts import PARTS, check

METHODS = """
    from torch import nn

    class Plain(nn.Module):
        def __init__(self, options):
            super().__init__()
            self.body = nn.Linear(2, 2)
"""
PROBE = """
    from torch import nn

    class Probe(nn.Module):
        def __init__(self, options):
            super().__init__()
            self.trunk = nn.Sequential(*[nn.Linear(2, 2) for _ in range(options.depth)])
            for name, parameter in self.named_parameters():
                parameter.requires_grad = "trunk.1." in name or "trunk.7." in name
"""
OPTIONS = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--method", default="{}")
    args = parser.parse_args()
"""
SELECTORS = {
    "table": ("plain", "probe", 'KINDS = {"plain": zoo.Plain, "probe": zoo.Probe}\nKINDS[args.method](args)'),
    "table-get": ("plain", "probe", 'KINDS = {"plain": zoo.Plain, "probe": zoo.Probe}\nKINDS.get(args.method)(args)'),
    "getattr": ("Plain", "Probe", "getattr(zoo, args.method)(args)"),
    "namespace": ("Plain", "Probe", "zoo.__dict__[args.method](args)"),
}
JUDGED = {"trunk.1.": "matched", "trunk.7.": "dead"}


@pytest.mark.parametrize("case", SELECTORS)
def test_an_option_that_picks_a_class_by_name(project, case):
    default, other, script = SELECTORS[case]
    project.write("zoo.py", METHODS, PROBE)
    project.write("train.py", "import zoo\n", OPTIONS.format(default), script)
    report = project.check()
    assert report.verdicts == JUDGED
    assert f"--method {other}" in report.only("FZ101")["message"]


@pytest.mark.parametrize(
    "script",
    [
        'import importlib\nimportlib.import_module("methods." + args.method).Model(args)',
        'if args.method == "plain":\n    from methods.plain import Model\n'
        'elif args.method == "probe":\n    from methods.probe import Model\nModel(args)',
    ],
)
def test_an_option_that_picks_a_module(project, script):
    project.write("methods/plain.py", METHODS.replace("Plain", "Model"))
    project.write("methods/probe.py", PROBE.replace("Probe", "Model"))
    script = 'if __name__ == "__main__":\n' + "".join(f"    {line}\n" for line in script.split("\n"))
    project.write("train.py", OPTIONS.format("plain"), script)
    report = project.check()
    assert report.verdicts == JUDGED
    assert "--method probe" in report.only("FZ101")["message"]


def test_a_class_swapped_into_the_config_of_another_gives_no_error(project):
    project.write("zoo.py", METHODS, PROBE)
    project.write("run.yaml", "model:\n  kind: plain\n  depth: 2\n")
    script = """
        import types, yaml, zoo
        settings = yaml.safe_load(open("run.yaml"))["model"]
        KINDS = {"plain": zoo.Plain, "probe": zoo.Probe}
        KINDS[settings["kind"]](types.SimpleNamespace(**settings))
    """
    project.write("train.py", script)
    report = project.check()
    assert (report.verdicts, report.problems) == ({"trunk.1.": "matched", "trunk.7.": "unverified"}, [])


@pytest.mark.parametrize(
    "choice",
    [
        'SIZES = {"tiny": "small", "huge": "large"}\ndef pick(key):\n    return build(SIZES[key])\n',
        'def pick(key):\n    if key == "tiny":\n        model = build()\n'
        '    elif key == "huge":\n        model = build("large")\n    return model\n',
    ],
    ids=["table", "chain"],
)
def test_an_empty_option_gets_a_value_that_the_code_accepts(project, choice):
    report = check(project, OPTIONS.format(""), choice, 'freeze(pick(args.method), ["encoder"])')
    assert report.verdicts == {"encoder": "matched"}


def test_a_long_chain_is_followed_while_it_settles_sites(project):
    arms = "".join(
        f'elif args.method == "m{number}":\n    model.layers[{number}].requires_grad_(False)\n' for number in range(15)
    )
    model = (
        "from torch import nn\nmodel = nn.ModuleDict(dict(layers=nn.ModuleList(nn.Linear(2, 2) for _ in range(15))))\n"
    )
    report = project.check_script(OPTIONS.format("none"), model, arms.removeprefix("el"))
    assert report["summary"]["matched"] == 15


def test_the_search_ends_when_variants_settle_nothing(project):
    arms = "".join(f'elif args.method == "m{number}":\n    tune(build())\n' for number in range(20))
    tune = "def tune(model):\n    return\n    model.encoder.requires_grad_(False)\n"
    report = check(project, OPTIONS.format("none"), tune, arms.removeprefix("el"))
    assert "12 variants" in report.site("model.encoder")["reason"]


def test_a_value_outside_the_choices_is_never_invented(project):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--plan", default="full", choices=["full", "probe"])
        PLANS = {"full": {"locked": 0}, "probe": {"locked": 2}}
        locked = PLANS[parser.parse_args().plan]["locked"]
        if locked > 0:
            freeze(build(), ["encoder", "haed"])
    """
    assert "--plan probe" in check(project, script).only("FZ101")["message"]


def test_a_function_that_nothing_calls_meets_the_model_of_a_script_that_imports_it(project):
    helper = 'def lock(model):\n    return [p for n, p in model.named_parameters() if "neck" in n or "stem" in n]\n'
    project.write("helpers.py", helper)
    check(project, 'import helpers\nmodel = build("large")\nfreeze(model, ["head"])')
    report = project.check()
    assert (report.verdicts, report.errors) == ({"head": "matched", "neck": "matched", "stem": "unverified"}, [])


def test_a_handler_that_no_error_leads_to(project):
    script = """
        model = build()
        try:
            model.head.requires_grad_(False)
        except (AttributeError, KeyError):
            model.encoder.requires_grad_(False)
            model.fc.requires_grad_(False)
    """
    report = check(project, script)
    assert report.verdicts == {"model.head": "matched", "model.encoder": "matched", "model.fc": "unverified"}
    assert report.problems == []


def test_a_named_file_with_a_demo_is_also_tried_with_the_scripts_that_import_it(project):
    project.write("zoo.py", PROBE, 'if __name__ == "__main__":\n    print(Probe)\n')
    project.write("train.py", "import zoo\n", OPTIONS.format("probe"), "zoo.Probe(args)")
    assert project.check("zoo.py").verdicts == JUDGED


def test_a_class_that_another_file_of_a_hydra_group_names(project):
    project.write("methods/plain.py", METHODS)
    project.write("methods/probe.py", PROBE)
    project.write("conf/run.yaml", "defaults:\n  - method: plain\n")
    for name in ("plain", "probe"):
        project.write(f"conf/method/{name}.yaml", f"_target_: methods.{name}.{name.title()}\noptions:\n  depth: 2\n")
    script = """
        import hydra
        @hydra.main(config_path="conf", config_name="run", version_base=None)
        def main(config):
            hydra.utils.instantiate(config.method)
        if __name__ == "__main__":
            main()
    """
    project.write("train.py", script)
    report = project.check()
    assert report.verdicts == JUDGED
    assert "method=probe" in report.only("FZ101")["message"]


def test_a_default_config_that_does_not_exist(project):
    project.write("methods/probe.py", PROBE)
    project.write("exps/small.json", '{"method": "probe", "depth": 2}')
    script = """
        import argparse, json, types
        parser = argparse.ArgumentParser()
        parser.add_argument("--config", default="exps/gone.json")
        settings = json.load(open(parser.parse_args().config))
        if settings["method"] == "probe":
            from methods.probe import Probe
            Probe(types.SimpleNamespace(**settings))
    """
    project.write("train.py", script)
    assert "--config exps/small.json" in project.check().only("FZ101")["message"]


def test_a_documented_command_with_optional_parts(project):
    project.write("README.md", "    python train.py --arch large [--seed <seed> --tag <tag>]\n")
    options = 'import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument("--arch", required=True)\n'
    report = check(project, options, 'freeze(build("".join(parser.parse_args().arch)), ["neck", "haed"])')
    assert "README.md:1" in report.only("FZ101")["message"]


def test_two_options_that_pass_through_variables_of_one_name(project):
    script = """
        def size(name):
            return name
        def tune(name, model):
            if name == "probe":
                freeze(model, ["encoder", "haed"])
        parser.add_argument("--arch", default="small")
        args = parser.parse_args()
        tune(args.method, build(size(args.arch)))
    """
    assert "--method probe" in check(project, OPTIONS.format("full"), script).only("FZ101")["message"]


@pytest.mark.parametrize(
    "choice",
    [
        'if args.method == "plain":\n    model = zoo.Plain(args)\nelse:\n    model = zoo.Pooled(args)\n',
        'KINDS = {"plain": zoo.Plain, "pooled": zoo.Pooled}\nmodel = KINDS[args.method](args)\n',
    ],
)
def test_a_pattern_for_a_class_that_another_option_builds_is_spare(project, choice):
    pooled = METHODS.replace("Plain", "Pooled") + "            self.pooler = nn.Linear(2, 2)\n"
    project.write("zoo.py", METHODS, pooled)
    report = check(project, "import zoo\n", OPTIONS.format("plain"), choice, 'freeze(model, ["body", "pooler"])')
    assert (report.verdicts, report.problems) == ({"body": "matched", "pooler": "spare"}, [])


REQUIRED = 'import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument("--arch", required=True)\n'
WITH_ARCH = 'freeze(build("".join(args.arch)), ["neck", "haed"])'


@pytest.mark.parametrize(
    "arguments",
    ["--arch {large | small} --data {path to the data}", "--gone 1 --arch large", "--arch large --size $((2 * 28))"],
)
def test_a_documented_command_that_is_a_template_or_outdated(project, arguments):
    project.write("README.md", f"    python train.py {arguments}\n")
    report = check(project, REQUIRED, "args = parser.parse_args()\n", WITH_ARCH)
    assert report.verdicts == {"neck": "matched", "haed": "dead"}


def test_a_documented_command_with_a_field_that_the_dataclasses_lack(project):
    project.write("run.sh", "python train.py --arch large --evaluation_strategy steps\n")
    script = """
        import dataclasses, transformers
        Options = dataclasses.make_dataclass("Options", [("arch", str)])
        (args,) = transformers.HfArgumentParser(Options).parse_args_into_dataclasses()
    """
    assert check(project, script, WITH_ARCH).verdicts == {"neck": "matched", "haed": "dead"}


def test_a_missing_library_that_adds_options(project):
    script = "import absent\nparser = absent.add_config_arguments(parser)\nargs = parser.parse_args()\n"
    report = check(project, REQUIRED.replace("required=True", 'default="large"'), script, WITH_ARCH)
    assert report.verdicts == {"neck": "matched", "haed": "dead"}


def test_a_class_that_a_guess_chose_gives_matches_and_no_error(project):
    project.write("zoo.py", METHODS, METHODS.replace("Plain", "Other"))
    script = """
        import absent, zoo
        if "other" in absent.name():
            Model = zoo.Other
        else:
            Model = zoo.Plain
        freeze(Model(None), ["body", "pooler"])
    """
    report = check(project, script)
    assert (report.verdicts, report.errors) == ({"body": "matched", "pooler": "unverified"}, [])


def test_hydra_with_a_missing_launcher_and_a_missing_variable(project):
    config = """
        defaults:
          - _self_
          - override hydra/launcher: absent_cluster
        hydra:
          launcher:
            nodes: 4
        data: ${oc.env:FREEZELINT_ABSENT}/train
        arch: large
    """
    project.write("conf/run.yaml", config)
    script = """
        import hydra, omegaconf
        @hydra.main(config_path="conf", config_name="run", version_base=None)
        def main(config):
            settings = omegaconf.OmegaConf.to_container(config, resolve=True)
            freeze(build(settings["arch"]), ["neck", "haed"])
        main()
    """
    assert check(project, script).verdicts == {"neck": "matched", "haed": "dead"}


def test_activations_and_lists_of_tensors_are_no_paths(project):
    script = """
        def tune(model, block, x, count):
            block(x, mask=None).sample.requires_grad_()
            tensors = list(model.trunk.parameters())
            for tensor in tensors[-count:]:
                tensor.requires_grad = True
    """
    project.write("tuning.py", script)
    assert list(project.check(build=False).verdicts) == ["model.trunk"]


def test_a_part_that_nothing_can_build_is_dead_behind_an_option(project):
    project.write("weights/config.json", '{"model_type": "bert", "num_hidden_layers": 1}')
    script = """
        from transformers import AutoModel
        model = AutoModel.from_pretrained("weights")
        if args.method == "routed":
            freeze(model, ["embeddings", "router", "poolre"])
    """
    report = check(project, OPTIONS.format("full"), script)
    assert report.verdicts == {"embeddings": "matched", "router": "dead", "poolre": "dead"}


def test_a_part_that_the_project_builds_under_other_arguments_is_no_error_in_a_class_alone(project):
    layers = """
        from torch import nn

        class Layer(nn.Module):
            def __init__(self, rank):
                super().__init__()
                self.body, self.adapter = nn.Linear(2, 2), nn.Linear(2, 2)
                for _ in range(rank):
                    self.LoRA_a = nn.Linear(2, 2)
    """
    model = """
        from layers import Layer, nn

        class Net(nn.Module):
            def __init__(self, rank=0, freeze_prompt=True):
                super().__init__()
                self.layer = Layer(rank)
                self.freeze_prompt = freeze_prompt
                for name, parameter in self.named_parameters():
                    parameter.requires_grad = "adapter" in name or "LoRA" in name or "prompt" in name
    """
    project.write("layers.py", layers)
    project.write("net.py", model)
    assert project.check().verdicts == {"adapter": "matched", "LoRA": "unverified", "prompt": "dead"}


def test_a_model_that_the_search_picked_says_nothing_about_the_state_of_training(project):
    script = """
        import argparse, torch
        parser = argparse.ArgumentParser()
        parser.add_argument("--model", default="tuned")
        model = build()
        if parser.parse_args().model == "for_inference":
            model.encoder.requires_grad_(False)
            model.head.requires_grad_(False)
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    """
    report = check(project, script)
    assert (report.verdicts["model.head"], report.problems) == ("matched", [])


def test_a_pattern_is_not_placed_in_code_that_did_not_run(project):
    project.write("run.yaml", "frozen: [encoder, haed]\n")
    tuning = """
        def lock(model, frozen):
            return [p for n, p in model.named_parameters() if n.split(".")[0] in frozen]

        if __name__ == "__main__":
            frozen = ["encoder", "haed"]
    """
    project.write("tuning.py", tuning)
    script = 'import tuning, yaml\ntuning.lock(build(), yaml.safe_load(open("run.yaml"))["frozen"])'
    assert check(project, script).only("FZ101")["path"] == "run.yaml"


LAUNCHED = {
    "xla": "import torch_xla.distributed.xla_multiprocessing as xmp\nxmp.spawn(lambda rank, a: main(a), args=(1,))",
    "detectron2": "from detectron2.engine import launch\nlaunch(main, 8, num_machines=1, args=(1,))",
}


@pytest.mark.parametrize("launcher", LAUNCHED)
def test_a_launcher_that_is_not_installed(project, launcher):
    report = check(project, 'def main(options):\n    freeze(build(), ["encoder", "haed"])\n', LAUNCHED[launcher])
    assert report.verdicts == {"encoder": "matched", "haed": "dead"}


def test_a_large_decomposition_is_left_out(project):
    script = """
        import numpy
        small = int(numpy.linalg.norm(numpy.ones(4)))
        if numpy.linalg.det(numpy.eye(200)) > 0:
            freeze(build(), ["neck"])
        freeze(build("large" if small == 2 else "small"), ["neck.bias"])
    """
    assert check(project, script).verdicts == {"neck": "unverified", "neck.bias": "matched"}


SELECTS_NOTHING = {
    "keys of a checkpoint": """
        saved = torch.load("best.pt")
        known = saved["model"].keys()
        missing = [name for name, _ in model.named_parameters() if name not in known]
    """,
    "an activation": "hidden = model(torch.ones(2)).states[-1]\nhidden.requires_grad = False",
    "a move": """
        for name, module in model.named_modules():
            if "lora_" in name:
                module.to(model.head.weight.device)
    """,
    "a count of keys": 'count = len([key for key in model.state_dict() if "mel" in key])',
}


@pytest.mark.parametrize("case", SELECTS_NOTHING)
def test_what_chooses_nothing_that_trains(project, case):
    report = check(project, "import torch\nmodel = build()\nfreeze(model, ['head'])\n", SELECTS_NOTHING[case])
    assert [pattern for pattern, verdict in report.verdicts.items() if verdict != "spare"] == ["head"]


def test_names_that_pass_through_a_dict_and_a_model_among_the_options(project):
    script = """
        import argparse
        args = argparse.Namespace(net=build())
        for parameter in args.net.haed.parameters():
            parameter.requires_grad = False
        kept = {}
        for name, parameter in build().named_parameters():
            kept[name] = parameter
        groups = [p for n, p in kept.items() if "encoder" in n or "neck" in n]
    """
    assert check(project, script).verdicts == {"args.net.haed": "dead", "encoder": "matched", "neck": "dead"}


def test_a_test_that_no_name_gets_to_meets_the_names_of_its_loop(project):
    script = """
        model = build()
        freeze(model, ["encoder"])
        for name, parameter in model.named_parameters():
            if parameter.dim() == 5 and ("head" in name or "neck" in name):
                parameter.requires_grad = False
    """
    assert check(project, script).verdicts == {"encoder": "matched", "head": "matched", "neck": "unverified"}


def test_a_script_that_silences_print(project):
    script = """
        import builtins
        builtins.print = lambda *args: None
        size = 1 / 0
        freeze(build(), ["encoder"])
    """
    assert check(project, script).verdicts == {"encoder": "matched"}


def test_stages_that_a_negative_default_leaves_alone(project):
    script = """
        from torch import nn
        class Trunk(nn.Module):
            def __init__(self, frozen_stages=-1):
                super().__init__()
                self.stem, self.layer1, self.layer2 = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
                if frozen_stages >= 0:
                    self.stme.requires_grad_(False)
                for stage in range(1, frozen_stages + 1):
                    getattr(self, f"layer{stage}").requires_grad_(False)
        FROZEN_STAGES = -1
        freeze(Trunk(FROZEN_STAGES), ["stem"])
    """
    assert list(check(project, script).verdicts.values()).count("matched") == 2
    assert check(project, script).only("FZ103")["suggestions"] == ["stem"]


def test_a_command_in_the_notes_of_another_folder_is_for_its_own_script(project):
    script = """
        import sys
        from parts import build, freeze
        freeze(build(sys.argv[2]), ["neck"])
    """
    for folder, size in (("a", "small"), ("b", "large")):
        project.write(f"{folder}/README.md", f"python main.py --size {size}\n")
        project.write(f"{folder}/main.py", script if folder == "b" else "print(1)\n")
    project.write("parts.py", PARTS)
    report = project.check()
    assert (report.verdicts, report.problems) == ({"neck": "matched"}, [])


def test_a_choice_whose_first_arm_has_an_empty_list(project):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--ft_type", default="none")
        args = parser.parse_args()
        if args.ft_type == "none":
            words = []
        elif args.ft_type == "head":
            words = ["haed"]
        freeze(build(), words)
    """
    assert check(project, script).verdicts == {"haed": "dead"}


def test_a_learning_rate_for_parts_that_are_off_is_no_error(project):
    script = """
        from torch import nn
        class Mixer(nn.Module):
            def __init__(self, rank):
                super().__init__()
                if rank:
                    self.low_rank = nn.Linear(2, 2)
        def make_gate(size):
            return nn.Linear(size, 2) if size else None
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.size = nn.Linear(2, 2), len("")
                self.gate = make_gate(self.size)
        fast = [p for n, p in Net().named_parameters() if "low_rank" in n or "gate" in n or "router" in n]
    """
    assert check(project, script).verdicts == {"low_rank": "unverified", "gate": "unverified", "router": "dead"}


def test_a_config_that_is_never_applied_meets_the_model_of_its_neighbour(project):
    script = """
        from peft import LoraConfig, get_peft_model
        first = LoraConfig(target_modules=["encoder"])
        second = LoraConfig(target_modules=["head", "q_proj"])
        model = get_peft_model(build(), first)
    """
    assert check(project, script).verdicts == {"encoder": "matched", "head": "matched", "q_proj": "unverified"}


def test_a_default_of_a_hydra_group_that_is_gone(project):
    project.write("conf/train.yaml", "defaults:\n  - size: tiny\n")
    project.write("conf/size/large.yaml", "name: large\n")
    script = """
        import hydra
        @hydra.main(config_path="conf", config_name="train", version_base=None)
        def main(config):
            freeze(build(config.size.name), ["neck"])
        main()
    """
    assert check(project, script).verdicts == {"neck": "matched"}


@pytest.mark.parametrize("name", ["run.yaml", "other.yaml"])
def test_a_settings_file_that_is_named_alone_is_checked_through_its_scripts(project, name):
    for each in ("run.yaml", "other.yaml"):
        project.write(each, "frozen: [encoder, haed]\n")
    project.write(
        "train.py",
        """
        import torch, yaml
        model = torch.nn.ModuleDict({"encoder": torch.nn.Linear(2, 2), "head": torch.nn.Linear(2, 2)})
        frozen = yaml.safe_load(open("run.yaml"))["frozen"]
        for name, parameter in model.named_parameters():
            if any(key in name for key in frozen) or "unrelated" in name:
                parameter.requires_grad = False
        """,
    )
    report = project.check(name)
    if name == "run.yaml":
        assert report.verdicts == {"encoder": "matched", "haed": "dead", "unrelated": "dead"}
        assert ("FZ101", name, 1, 19) in report.places
    else:
        assert report.verdicts == {}
        assert any("no rehearsal took a pattern from other.yaml" in remark for remark in report["remarks"])


def test_a_computed_pattern_is_not_placed_in_the_catalogue(project):
    project.write("names.py", "def projections(kinds):\n    return [kind + '_' + 'proj' for kind in kinds]")
    script = """
        import names, peft, transformers
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1))
        peft.get_peft_model(model, peft.LoraConfig(target_modules=names.projections(["gate", "up"])))
    """
    assert {site["path"] for site in project.check_script(script)["sites"]} <= {"train.py", "names.py"}


@pytest.mark.parametrize(("made", "errors"), [("torch.nn.Parameter(x)", []), ("x.clone()", ["FZ202"])])
def test_a_module_that_makes_its_parameters_in_its_first_pass(project, made, errors):
    script = f"""
        import torch
        class Codebook(torch.nn.Linear):
            def remember(self, x):
                self.values = {made}
            def forward(self, x):
                self.remember(x)
                return self.values
        model = Codebook(2, 2).requires_grad_(False)
        loss = model(torch.ones(2)).sum()
        optimizer = torch.optim.Adam(model.parameters())
        loss.backward()
        optimizer.step()
    """
    assert project.check_script(script).errors == errors


@pytest.mark.parametrize("word", ["adapter", "nowhere"])
def test_in_the_job_of_a_config_a_miss_is_dead_whatever_the_code_can_build(project, word):
    project.write("configs/plain.yaml", "depth: 1\n")
    project.write("extra.py", "import torch\ndef grow(model):\n    model.adapter = torch.nn.Linear(2, 2)\n")
    script = f"""
        import argparse, torch, yaml
        parser = argparse.ArgumentParser()
        parser.add_argument("config")
        depth = yaml.safe_load(open(parser.parse_args().config))["depth"]
        model = torch.nn.Sequential(*[torch.nn.Linear(2, 2) for _ in range(depth)])
        for name, parameter in model.named_parameters():
            if "{word}" not in name:
                parameter.requires_grad = False
    """
    assert project.check_script(script).verdicts == {word: "dead"}


def test_a_lookup_in_a_checkpoint_with_a_longer_name_is_no_site(project):
    code = """
        def inflate(self, state_dict_2d):
            return [part for name, part in self.named_modules() if name + ".weight" in state_dict_2d]
    """
    project.write("loading.py", code)
    assert project.check("loading.py", build=False).verdicts == {}


def test_a_test_file_that_stops_is_not_the_reason_for_a_site_elsewhere(project):
    project.write("tuning.py", "def main(model):\n    model.head.requires_grad_(False)\n")
    project.write("train.py", "import tuning\nif __name__ == '__main__':\n    print(tuning)\n")
    project.write("test_tuning.py", "import tuning\nif __name__ == '__main__':\n    raise SystemExit(1)\n")
    assert "test_tuning" not in project.check().site("model.head")["reason"]


@pytest.mark.parametrize("test", ['args.patch == "3d" and "haed" in name', 'args.patch != "3d" or "haed" not in name'])
def test_an_option_in_the_same_condition_as_the_site(project, test):
    script = f"""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--patch", default="2d")
        args = parser.parse_args()
        for name, parameter in build().named_parameters():
            parameter.requires_grad = {test}
    """
    assert "with --patch 3d" in check(project, script).only("FZ101")["message"]


def test_documented_commands_lead_to_imports_inside_functions(project):
    kinds = ["a", "b", "c", "d", "e"]
    for kind in kinds:
        loop = f"for name, weight in model.named_parameters():\n        weight.requires_grad = 'haed_{kind}' in name"
        project.write(f"with_{kind}.py", f"def train(model):\n    {loop}\n")
    lines = [f"python train.py {kind} --lr {rate}\n" for kind in kinds for rate in (1, 2, 3)]
    project.write("README.md", *lines)
    arms = [f"if kind == '{kind}':\n    import with_{kind}\n    with_{kind}.train(build())\n" for kind in kinds]
    project.write("parts.py", PARTS)
    project.write("train.py", "import sys\nfrom parts import build\n(kind,) = sys.argv[1:2] or sys.exit()\n", *arms)
    verdicts = project.check().verdicts
    assert [verdicts[f"haed_{kind}"] for kind in kinds] == ["dead"] * len(kinds)


def test_a_required_option_that_is_looked_up_in_a_module(project):
    project.write(
        "zoo.py", "import os, re, sys, json, math, time\nfrom parts import build\ndef large(): return build('large')\n"
    )
    script = """
        import argparse, zoo
        parser = argparse.ArgumentParser()
        parser.add_argument("--model", required=True)
        args = parser.parse_args()
        model = zoo.__dict__[args.model]()
        freeze(model, ["neck", "haed"])
    """
    assert check(project, script).verdicts == {"neck": "matched", "haed": "dead"}


def test_an_optional_part_of_a_class_alone_is_no_error(project):
    model = """
        import torch
        from torch import nn

        class Tokens(nn.Module):
            def __init__(self, distilled=False):
                super().__init__()
                self.body = nn.Linear(2, 2)
                self.teacher_token = nn.Parameter(torch.zeros(2)) if distilled else None

            def no_weight_decay(self):
                return {"teacher_token"}
    """
    project.write("model.py", model)
    report = project.check()
    assert (report.verdicts, report.problems) == ({"teacher_token": "spare"}, [])


@pytest.mark.parametrize(
    "code",
    [
        """
        class Sharded(torch.optim.Optimizer):
            def state_dict(self):
                saved = super().state_dict()
                return sorted(saved["state"])
        """,
        """
        def round_trip(model):
            saved = model.state_dict()
            saved["settings"] = model.settings
            return saved["settings"]
        """,
        """
        def edit(model, names):
            factors = {}
            for name in names:
                factors[name] = 2
            squares = {name: factor**2 for name, factor in factors.items()}
            return [tensor for name, tensor in model.named_parameters() if name not in squares]
        """,
    ],
)
def test_keys_that_nobody_spells_as_a_name_of_the_model_are_no_sites(project, code):
    project.write("saving.py", code)
    assert project.check("saving.py", build=False).verdicts == {}


@pytest.mark.parametrize(("part", "verdict"), [("trunk", "matched"), ("trunk.blocks", "unverified")])
def test_a_path_that_ends_at_a_part_which_cannot_be_built(project, part, verdict):
    script = f"""
        import absent_library
        from torch import nn
        model = nn.ModuleDict({{"head": nn.Linear(2, 2)}})
        model.trunk = absent_library.load()
        model.{part}.requires_grad_(False)
    """
    assert project.check_script(script).verdicts == {f"model.{part}": verdict}
