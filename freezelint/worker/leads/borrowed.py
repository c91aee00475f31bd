"""Pairs each site that the run did not reach with the model at hand.

Nothing is run. The pairs are on the `borrowed` basis, and count only where no run brings the site a model.
"""

import ast
from typing import Any

from freezelint.probes.program import File
from freezelint.probes.snapshot import walk
from freezelint.probes.starts import outermost
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import Site
from freezelint.records.trace import site_id
from freezelint.worker.leads.finished_run import FinishedRun
from freezelint.worker.models.written_sites import WrittenSites, part_variable


def pair_unreached_sites(run: FinishedRun) -> None:
    trace, training = run.trace, run.rehearsal.training
    # A PEFT config that is never applied has got to its site, and to no model.
    unapplied = {
        site_id(unpaired.path, unpaired.site) for unpaired in trace.waiting if unpaired.doubt.cause is Cause.BORROWED
    }
    unreached = (run.open_sites.keys() - run.reached - run.for_other_models) | unapplied
    if not unreached:
        return
    models = outermost(model for reference in training.built if (model := reference()) is not None)
    main = training.model
    if main is None:
        main = max(models, key=lambda model: len(list(model.parameters())), default=None)
    instances = {cls.__name__: part for model in models for _, part in walk(model) for cls in type(part).__mro__}
    written = WrittenSites(run.rehearsal)
    # The probes record as they do for a site that is reached, so they get lists of their own for now.
    recorded = trace.uses, trace.paths, trace.waiting, trace.dismissed
    trace.uses, trace.paths, trace.waiting, trace.dismissed = [], [], [], []
    try:
        for key, (path, site) in run.open_sites.items():
            if key in unreached and (model := _model_at_hand(run.files[path], site, main, instances)) is not None:
                written.pair(path, site, model)
        trace.borrowed = [*trace.uses, *trace.paths]
    finally:
        trace.uses, trace.paths, trace.waiting, trace.dismissed = recorded
    for use in trace.borrowed:
        why = trace.why_unreached.get(site_id(use.path, use.site)) or Doubt("no run brings a model here")
        assumes_depth = use.doubt is not None and use.doubt.assumes_depth
        use.doubt = Doubt(why.reason, why.cause, why.subject, assumes_depth)


def _model_at_hand(file: File, site: Site, main: Any, instances: dict[str, Any]) -> Any:
    """In a method of a module, the object that was built of that class. Anywhere else, the main model."""
    if part_variable(file, site):
        return None
    if site.scope and site.scope[0] in instances:
        return instances[site.scope[0]]
    classes = (node for node in file.nodes if isinstance(node, ast.ClassDef) and node.name in site.scope)
    is_other_model = any(getattr(method, "name", "") == "forward" for node in classes for method in node.body)
    return None if is_other_model else main
