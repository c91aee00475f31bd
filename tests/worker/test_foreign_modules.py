"""Module trees that are not torch's: Hidet's, and anything of that shape."""

from importlib.util import find_spec

import pytest

HIDET = """
    import hidet
    from hidet.graph.nn import BatchNorm2d, Conv2d, LayerNorm, Linear, Module, ModuleList

    class Net(Module):
        def __init__(self):
            super().__init__()
            self.stem, self.bn = Conv2d(3, 8, 3), BatchNorm2d(8)
            self.blocks = ModuleList([Linear(2**17, 2**17) for _ in range(2)])
            self.norm = LayerNorm(8)
            self.position = hidet.randn([2**17, 2**17])
            self.tied = self.stem

    model = Net().cuda()
"""
LIKE_IT = """
    class Tensor:
        shape = (2, 3)

    class Module:
        def __init__(self, **parts):
            self._parameters = {name: part for name, part in parts.items() if isinstance(part, Tensor)}
            self._submodules = {name: part for name, part in parts.items() if isinstance(part, Module)}
            vars(self).update(parts)

        def named_parameters(self):
            yield from self._parameters.items()
            for outer, part in self._submodules.items():
                yield from ((f"{outer}.{name}", tensor) for name, tensor in part.named_parameters())

        def parameters(self):
            return [tensor for _, tensor in self.named_parameters()]

        def state_dict(self):
            return dict(self.named_parameters())

    stem = Module(weight=Tensor())
    model = Module(stem=stem, bn=Module(running_mean=Tensor()), tied=stem)
"""
needs_hidet = pytest.mark.skipif(not find_spec("hidet"), reason="hidet installs only on x86-64 Linux")
either = pytest.mark.parametrize("net", [pytest.param(HIDET, marks=needs_hidet), LIKE_IT], ids=["hidet", "like it"])


@either
def test_patterns_paths_keys_and_flags(project, net):
    report = project.check_script(
        net,
        """
        chosen = [tensor for name, tensor in model.named_parameters() if name.startswith(("tied.", "stme."))]
        kept = {key: 1 for key in model.state_dict() if "running_mean" in key}
        for tensor in model.stem.parameters():
            tensor.requires_grad = False
        for tensor in model.stme.parameters():
            tensor.requires_grad = False
        """,
    )
    assert report.verdicts == {
        **dict.fromkeys(("tied.", "running_mean", "model.stem"), "matched"),
        **dict.fromkeys(("stme.", "model.stme"), "dead"),
    }
    assert [code for code, _ in report.problems] == ["FZ101", "FZ201", "FZ103"]
    assert not report.only("FZ201").get("fix")


@needs_hidet
def test_hidet_checkpoint_keys(project):
    load = "model.load_state_dict({f'module.{key}': value for key, value in model.state_dict().items()}, **{})"
    text = project.check_script(HIDET, load).only("FZ107")["text"]
    assert "module." in text and "KeyError" in text
