"""Imports the libraries once, then forks a process for each request: `python WORDS`, without the seconds to start.

A request is a line of JSON with one entry for each process. The answer is a line with their exit statuses.
"""

import gc
import json
import os
import runpy
import signal
import sys
import warnings

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import lightning  # noqa: F401
    import peft  # noqa: F401
    import torch.distributed.fsdp  # noqa: F401
    from transformers import GPT2LMHeadModel, Trainer  # noqa: F401

import freezelint.cli
import freezelint.run.live
import freezelint.run.session
import freezelint.scan.scanner


def serve():
    """Returns only in a child."""
    gc.freeze()
    for line in sys.stdin:
        children = []
        for job in json.loads(line):
            if not (pid := os.fork()):
                return job
            children.append(pid)
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children]), flush=True)
    os._exit(0)


job = serve()
signal.alarm(100)
os.chdir(job["cwd"])
os.environ.update(job["env"])
for descriptor, path in enumerate((os.devnull, job["stdout"], job["stderr"])):
    os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC), descriptor)
if job["words"][0] == "run":
    sys.exit(freezelint.cli.main(job["words"]))
sys.argv, sys.path[0] = job["words"], job["cwd"]
runpy.run_path(sys.argv[0], run_name="__main__")
