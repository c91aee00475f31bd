"""`freezelint show`."""

import os
import sys
from argparse import Namespace

from freezelint.cli.shared import open_workspace, report_faults, require_scripts
from freezelint.engine.check import Check
from freezelint.errors import UsageError
from freezelint.report.places import Places
from freezelint.show import json_format as show_json
from freezelint.show.matching import require_valid
from freezelint.show.terminal import Drawing
from freezelint.show.views import views_of


def main(options: Namespace) -> int:

    if os.path.isdir(options.paths[0]):
        raise UsageError(f"{options.paths[0]} is a folder; name the script to show")
    require_scripts(options.paths)
    if options.match is not None:
        require_valid(options.match, options.dialect)
    with open_workspace(options) as workspace:
        checking = Check(workspace)
        with checking.planning() as planner:
            views = views_of(planner, options.depth, options.match, options.dialect)
    places = Places(checking.scans.source)
    is_json = options.output_format == "json"
    sys.stdout.write(show_json.render(views, places) if is_json else Drawing(sys.stdout, places).render(views))
    return report_faults(planner.rehearser.faults) or int(not all(view.has_answer for view in views))
