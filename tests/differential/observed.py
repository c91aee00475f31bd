"""`python observed.py SCRIPT` really runs a job up to its first optimizer step, and writes down what it finds there.

It uses nothing of freezelint. The script's `trainer.model`, or else its `model`, is the one that is described.
"""

import json
import os
import sys
from collections import defaultdict

from torch.optim.optimizer import register_optimizer_step_pre_hook


def described(model, optimizer):
    modules = dict(model.named_modules(remove_duplicate=False))
    parameters = dict(model.named_parameters(remove_duplicate=False))
    names = defaultdict(list)
    for name, parameter in parameters.items():
        names[id(parameter)].append(name)
    return {
        "classes": {name: type(module).__name__ for name, module in modules.items()},
        "modes": {name: module.training for name, module in modules.items()},
        "flags": {name: parameter.requires_grad for name, parameter in parameters.items()},
        "sizes": {name: unpacked_size(parameter) for name, parameter in parameters.items()},
        "ties": sorted(same for same in names.values() if len(same) > 1),
        "groups": [
            [sorted(names[id(each)][0] for each in group["params"]), group["weight_decay"]]
            for group in optimizer.param_groups
        ],
    }


def unpacked_size(parameter):
    packing = getattr(parameter, "quant_state", None)
    return (packing.shape if packing else parameter.shape).numel()


def stop_at_the_step(optimizer, *arguments):
    model = getattr(script.get("trainer"), "model", None) or script["model"]
    with open(f"observed{os.environ.get('RANK', 0)}.json", "w") as file:
        json.dump(described(model, optimizer), file)
    os._exit(0)


register_optimizer_step_pre_hook(stop_at_the_step)
del sys.argv[0]
script = {"__name__": "__main__", "__file__": sys.argv[0]}
with open(sys.argv[0]) as source:
    exec(compile(source.read(), sys.argv[0], "exec"), script)
sys.exit("the job took no step")
