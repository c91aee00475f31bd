"""A parallel plan meets the model class whose method gives it, though no script builds that class."""

PLAN = """
    from veomni.distributed.parallel_plan import ParallelPlan

    def get_parallel_plan():
        return ParallelPlan({"ep": {"layers.*.weight": 0, "model.layers.*.bias": 0, "router.weight": 0}})
    """
MODEL = """
    from torch import nn

    class Config:
        depth, is_routed = 2, False

    class Mixture(nn.Module):
        config_class = Config

        def __init__(self, config):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(config.depth))
            if config.is_routed:
                self.router = nn.Linear(2, 2)

        def get_parallel_plan(self):
            from .parallel_plan import get_parallel_plan

            return get_parallel_plan()
    """


def test_a_plan_meets_its_own_model(project):
    project.write("moe/__init__.py", "")
    project.write("moe/parallel_plan.py", PLAN)
    project.write("moe/modeling.py", MODEL)
    report = project.check()
    assert report.verdicts == {
        "layers.*.weight": "matched",
        "model.layers.*.bias": "dead",
        "router.weight": "unverified",
    }
    assert report.errors == ["FZ101"] and report.site("layers.*.weight")["model"] == "Mixture"
