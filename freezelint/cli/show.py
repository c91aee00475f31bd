"""`freezelint show`."""

import os
import sys
from argparse import Namespace

from freezelint.cli.shared import open_workspace, report_faults
from freezelint.engine.check import Check
from freezelint.errors import UsageError
from freezelint.report.places import Places
from freezelint.show import json_format as show_json
from freezelint.show.matching import require_valid
from freezelint.show.pretrained import build_pretrained, names_a_model
from freezelint.show.terminal import Drawing
from freezelint.show.views import View, Wishes, pretrained_view, views_of


def main(options: Namespace) -> int:
    if options.match is not None:
        require_valid(options.match, options.dialect)
    wishes = Wishes(options.depth, options.match, options.dialect)
    views, places, faults = (_of_model if names_a_model(options.paths[0]) else _of_jobs)(options, wishes)
    is_json = options.output_format == "json"
    sys.stdout.write(show_json.render(views, places) if is_json else Drawing(sys.stdout, places).render(views))
    return report_faults(faults) or int(not all(view.has_answer for view in views))


def _of_model(options: Namespace, wishes: Wishes) -> tuple[list[View], Places, list[str]]:
    if options.arguments is not None:
        raise UsageError("arguments after `--` need exactly one script before them")
    name = options.paths.pop()
    with open_workspace(options) as workspace:
        built, faults = build_pretrained(workspace, name)
    return [pretrained_view(name, built, wishes)], Places(workspace.scans().source), faults


def _of_jobs(options: Namespace, wishes: Wishes) -> tuple[list[View], Places, list[str]]:
    if os.path.isdir(options.paths[0]):
        raise UsageError(f"{options.paths[0]} is a folder without a config.json; name a script, a recipe or a model")
    with open_workspace(options) as workspace:
        checking = Check(workspace)
        with checking.planning() as planner:
            views = views_of(planner, checking.paths[0], wishes)
    return views, Places(checking.scans.source), planner.rehearser.faults
