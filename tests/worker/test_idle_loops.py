"""A script that would wait for ever, on its server or on a thread that has ended, does not use up the time limit."""

from scripts import FREEZE, MODEL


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


def test_a_queue_that_its_thread_no_longer_fills(project):
    report = project.check_script(
        """
        import queue, threading
        from torch import nn

        waiting = queue.Queue()
        threading.Thread(target=lambda: waiting.put(2)).start()
        model = nn.ModuleDict({"body": nn.Linear(waiting.get(), 2), "head": nn.Linear(2, 2)})
        batch = waiting.get()
        model.body.requires_grad_(False)
        """
    )
    assert report.verdicts == {"model.body": "matched"} and not report.problems


def test_a_recursion_over_the_children_of_an_unknown_model_ends_early(project):
    walk = """
    import absent_zoo

    def visit(module, depth):
        if depth > 10:
            model.add_module("haed", nn.Linear(2, 2))
        for child in module.children():
            visit(child, depth + 1)

    visit(absent_zoo.build(), 0)
    """
    assert project.check_script(MODEL, walk, FREEZE).verdicts == {"encoder": "matched", "haed": "unverified"}
