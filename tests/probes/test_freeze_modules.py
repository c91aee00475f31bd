"""`freeze_modules(model, patterns)` in the style of VGGT: wcmatch globs on whole module names."""

from toy import FREEZE_MODULES, NET, place, position

CALL = 'freeze_modules(model, ["*attention", "classifier|nekc", "encoder.*.weight", "layer_norm"])\n'
VERDICTS = {
    "*attention": "matched",
    "classifier": "matched",
    "nekc": "dead",
    "encoder.*.weight": "dead",
    "layer_norm": "dead",
}


def test_own_function(project):
    project.write("freezing.py", FREEZE_MODULES)
    report = project.check_script("from freezing import freeze_modules\n", NET, CALL)
    assert report.verdicts == VERDICTS
    assert len(report.problems) == 3
    assert place(report.site("layer_norm")) == position(project.root / "train.py", '"layer_norm"')


def test_missing_import(project):
    report = project.check_script("from absent_package.freeze import freeze_modules\n", NET, CALL)
    # Nothing shows that an unknown function matches globs, so only what no dialect could match is dead.
    assert report.verdicts == {**VERDICTS, "encoder.*.weight": "unverified", "layer_norm": "unverified"}


def test_namesake_keeps_its_own_dialect(project):
    report = project.check_script(
        NET,
        """
        def freeze_modules(model, patterns):
            for name, parameter in model.named_parameters():
                parameter.requires_grad = not any(pattern in name for pattern in patterns)

        freeze_modules(model, ["attention", "nekc"])
        """,
    )
    assert report.verdicts == {"attention": "matched", "nekc": "dead"}


def test_bare_string_is_read_by_character(project):
    project.write("freezing.py", FREEZE_MODULES)
    report = project.check_script("from freezing import freeze_modules\n", NET, 'freeze_modules(model, "neck")\n')
    assert 'write ["neck"]' in report.only("FZ105")["text"]
