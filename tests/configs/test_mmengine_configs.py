"""`custom_keys` in mmengine's Python configs meet the model that the config describes."""

MODELS = """
    from mmengine.registry import MODELS
    from torch import nn

    @MODELS.register_module()
    class Detector(nn.Module):
        def __init__(self, has_neck=False):
            super().__init__()
            self.backbone = nn.Linear(2, 2)
            self.neck = nn.Linear(2, 2) if has_neck else None
"""
BASE = "custom_imports = dict(imports=['detectors'])\nmodel = dict(type='Detector')\n"
KEYS = """
    optim_wrapper = dict(
        paramwise_cfg=dict(
            custom_keys={
                'backbnoe': dict(lr_mult=0.1), 'neck': dict(lr_mult=2), 'absolute_pos_embed': dict(decay_mult=0)
            }
        )
    )
"""


def test_the_model_comes_from_the_config_and_its_bases(project):
    project.write("detectors.py", MODELS)
    project.write("configs/_base_/detector.py", BASE)
    project.write("configs/tuned-1x.py", "_base_ = ['_base_/detector.py']\nmodel = dict(has_neck=True)\n", KEYS)
    report = project.check()
    assert report.verdicts == {"backbnoe": "dead", "neck": "matched", "absolute_pos_embed": "spare"}
    assert report.only("FZ101")["suggestions"] == ["backbone"]


def test_without_its_library_or_a_model_it_is_unverified(project):
    project.write("whole.py", "default_scope = 'mmabsent'\nmodel = dict(type='MaskRCNN')\n", KEYS)
    project.write("schedule.py", KEYS)
    reasons = {site["path"]: site["reason"] for site in project.check()["sites"]}
    assert "mmabsent" in reasons["whole.py"] and reasons["schedule.py"] == "the config names no model"


def test_a_toolbox_from_before_mmengine_has_registries_of_its_own(project):
    project.write("seg/toolbox/__init__.py", "")
    project.write("seg/toolbox/models/builder.py", "import mmengine\nDETECTORS = mmengine.Registry('detectors')\n")
    models = MODELS.replace("mmengine.registry", ".builder").replace("MODELS", "DETECTORS")
    project.write("seg/toolbox/models/__init__.py", models)
    project.write("seg/configs/tuned.py", "model = dict(type='Detector', has_neck=True)\n", KEYS)
    assert project.check().verdicts == {"backbnoe": "dead", "neck": "matched", "absolute_pos_embed": "spare"}


def test_a_registry_has_the_scope_of_the_package_that_makes_it(project):
    registry = "import mmengine\nMODELS = mmengine.Registry('model', parent=mmengine.MODELS)\n"
    project.write(
        "toolbox/__init__.py", MODELS.replace("from mmengine.registry import MODELS", "from .registry import *")
    )
    project.write("toolbox/registry.py", registry)
    project.write("tuned.py", "default_scope = 'toolbox'\nmodel = dict(type='Detector', has_neck=True)\n", KEYS)
    assert project.check().verdicts["neck"] == "matched"
