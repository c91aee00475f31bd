"""FZ214 in `run`. `# FZ214` marks each line on which a finding is expected."""

from projects import marked_lines


def test_lost_freezes_in_a_real_job(jobs):
    script = """
        import argparse
        import weakref
        import torch
        from torch import nn

        class Net(nn.Module):
            def __init__(self, args):
                super().__init__()
                self.encoder, self.neck, self.head = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2)
                if args.freeze_neck:  # FZ214
                    self.neck.requires_grad_(False)

            def forward(self, x):
                return self.head(self.neck(self.encoder(x)))

        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--freeze-neck", action="store_true")
            parser.add_argument("--use-lora", type=bool, default="False")  # FZ214
            args = parser.parse_args()
            model = Net(args)
            model.encoder.requires_grad_(False)  # FZ214
            first = weakref.ref(model)
            model = Net(args)
            assert first() is None, "the first model still takes memory"
            features = Net(args)
            features.encoder.requires_grad_(False)
            batch = features.encoder(torch.ones(8))
            args.freeze_neck = True
            optimizer = torch.optim.SGD(model.parameters())
            model(batch).sum().backward()
            optimizer.step()

        main()
    """
    outcome = jobs.run_script(script)
    assert jobs.problems == marked_lines(jobs.root / "train.py"), outcome.stderr
    assert outcome.status == 1 and "stopping the job" in outcome.stderr
