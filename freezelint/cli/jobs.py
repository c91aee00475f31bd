"""`freezelint jobs`."""

import json
import os
import sys
from argparse import Namespace

from freezelint.cli.shared import open_workspace, report_faults
from freezelint.credentials import without_credentials
from freezelint.engine.check import Check
from freezelint.records.findings import counted
from freezelint.report import json_format, terminal
from freezelint.report.places import Places, printable


def main(options: Namespace) -> int:
    with open_workspace(options) as workspace:
        checking = Check(workspace)
        jobs, faults = checking.list_jobs()
    places, paint = Places(checking.scans.source), terminal.Paint(sys.stdout)
    if options.output_format == "json":
        print(json.dumps({"version": 1, "jobs": [json_format.job_entry(job, places) for job in jobs]}, indent=2))
        return report_faults(faults)
    for job in jobs:
        command = without_credentials(job.command_line(os.path.realpath(os.getcwd())))
        print(f"{paint('bold', printable(str(places.of(job.found_at))))}: {printable(command)}")
    print(counted(len(jobs), "job"))
    return report_faults(faults)
