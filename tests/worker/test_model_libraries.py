"""ultralytics and sentence-transformers build their models in a rehearsal: `make test-libraries`."""

import json
import os
from importlib.util import find_spec

import pytest

from freezelint.pin.sources import parsed
from freezelint.project.pins import Pin, Pins


def needs(package):
    is_absent = not os.environ.get("FREEZELINT_TEST_LIBRARIES") and not find_spec(package)
    return pytest.mark.skipif(is_absent, reason=f"{package} is installed by `make test-libraries`")


@needs("ultralytics")
def test_ultralytics(project):
    report = project.check_script(
        """
        from ultralytics import YOLO

        YOLO("yolo11n.pt").train(data="coco8.yaml", freeze=[0, "23.cv2", "model.1", 40])
        YOLO("yolov8n.yaml").train(data="coco8.yaml", freeze=10)
        YOLO("runs/best.pt").train(data="coco8.yaml", freeze=["neck"])
        """
    )
    assert report.verdicts == {
        "0": "matched",
        "23.cv2": "matched",
        "model.1": "dead",
        "40": "dead",
        "neck": "unverified",
    }
    assert report.problems == [("FZ101", 3)] * 2


def test_another_train_method_is_no_site(project):
    report = project.check_script(
        """
        from torch import nn

        class Net(nn.Linear):
            def train(self, mode=True, freeze=()):
                return super().train(mode)

        model = nn.ModuleDict({"body": Net(2, 2).train(freeze=["norms"]), "head": nn.Linear(2, 2)})
        model.body.requires_grad_(False)
        """
    )
    assert "norms" not in report.verdicts and set(report.verdicts.values()) == {"matched"}


@needs("sentence_transformers")
def test_sentence_transformers(project):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    parts = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Dense", "Dense")]
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{cls}"}
        for index, (path, cls) in enumerate(parts)
    ]
    project.write("encoder/modules.json", json.dumps(modules))
    project.write("encoder/config.json", json.dumps({"model_type": "bert", **sizes}))
    project.write("encoder/1_Pooling/config.json", json.dumps({"word_embedding_dimension": 8}))
    project.write("encoder/2_Dense/config.json", json.dumps({"in_features": 8, "out_features": 4}))
    report = project.check_script(
        """
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer("encoder")
        for name, parameter in model.named_parameters():
            if any(part in name for part in ("encoder.layer.0.", "2.linear", "transformer.layer.1.")):
                parameter.requires_grad = False
        model.fit(train_objectives=[])
        """
    )
    assert report.verdicts == {"encoder.layer.0.": "matched", "2.linear": "matched", "transformer.layer.1.": "dead"}


def test_the_list_of_modules_can_be_pinned(project):
    pins = Pins(str(project.root))
    pins.save(Pin("org/encoder", {"modules.json": parsed('[{"idx": 0}]', "org/encoder/modules.json")}))
    assert json.loads(Pins(str(project.root)).config("org/encoder", "modules.json")) == [{"idx": 0}]
