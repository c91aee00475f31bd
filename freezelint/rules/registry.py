"""Every rule, by its code."""

from freezelint.rules import (
    checkpoint_keys_miss,
    constant_test,
    dead_pattern,
    freeze_after_wrap,
    freeze_undone,
    frozen_norm_drifts,
    head_not_replaced,
    job_not_checked,
    loop_selects_none_or_all,
    match_without_effect,
    missing_path,
    never_trained,
    no_op_freeze,
    nothing_trainable,
    optimizer_mismatch,
    overmatch,
    spare_pattern,
    tied_weights_conflict,
    unreadable_file,
    unused_ignore,
    unverified_site,
    wrong_mode,
)
from freezelint.rules.base import Mode, Rule

RULES = {
    rule.code: rule
    for rule in (
        unreadable_file.RULE,
        unverified_site.RULE,
        unused_ignore.RULE,
        job_not_checked.RULE,
        dead_pattern.RULE,
        spare_pattern.RULE,
        missing_path.RULE,
        overmatch.RULE,
        constant_test.RULE,
        match_without_effect.RULE,
        checkpoint_keys_miss.RULE,
        loop_selects_none_or_all.RULE,
        no_op_freeze.RULE,
        nothing_trainable.RULE,
        freeze_undone.RULE,
        tied_weights_conflict.RULE,
        frozen_norm_drifts.RULE,
        optimizer_mismatch.RULE,
        head_not_replaced.RULE,
        freeze_after_wrap.RULE,
        wrong_mode.RULE,
        # These are found in `lock`, `fields` and `runtime`.
        Rule("FZ209", "lock-mismatch", "error"),
        Rule("FZ301", "unknown-field", "error", modes=Mode.CHECK),
        Rule("FZ302", "missing-field", "error", modes=Mode.CHECK),
        Rule("FZ303", "wrong-field-type", "error", modes=Mode.CHECK),
        Rule("FZ304", "field-not-in-version", "error", modes=Mode.CHECK),
        Rule("FZ401", "frozen-tensor-changed", "error", modes=Mode.GUARD),
        Rule("FZ402", "freeze-broken", "error", modes=Mode.GUARD),
        never_trained.RULE,
        Rule("FZ404", "ranks-disagree", "error", modes=Mode.GUARD),
    )
}
