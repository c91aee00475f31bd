"""A demo that waits for ever on its server does not use up the time limit."""


def test_a_loop_that_only_sleeps(project):
    report = project.check_script(
        """
        import time
        from torch import nn

        model = nn.ModuleDict({"body": nn.Linear(2, 2), "head": nn.Linear(2, 2)})
        model.body.requires_grad_(False)
        while True:
            time.sleep(0.01)
        """
    )
    assert report.verdicts == {"model.body": "matched"} and not report.problems
    assert [(job["checked"], job["reason"]) for job in report["jobs"]] == [(True, None)]
