"""Which of the parameters that train are lost because no save holds them, and which are left out on purpose."""

import re
from dataclasses import dataclass
from functools import cached_property

from freezelint.records.saves import LooseTensor, Save
from freezelint.records.tree import lineage
from freezelint.verdicts.lives import Life, Lives
from freezelint.verdicts.moments import Moment

_ONLY_FOR_TRAINING = re.compile(
    r"\b(disc|discrim\w*|net d|d net|adv|adversar\w*|critics?|value (head|net|model)|v head|q (net|head)|baseline"
    r"|loss\w*|criteri\w+|crit|arc ?(face|margin)|cos ?face|margin|prox(y|ies)|centers|aux|auxiliary|probes?|teacher"
    r"|temperature|logit (scale|bias)|log (var|vars|sigma|alpha|temp)|distill\w*|kd|hints?|regressors?|pretext"
    r"|mask token|domain)\b"
)
_PRETEXT_HEAD = re.compile(
    r"\b(proj|projector|projection|predictor|prediction|decoder|expander|prototypes|contrastive|ssl|mlm|mlp"
    r"|recon\w*|rotation|jigsaw)\b"
)
_PRETEXT_MODEL = re.compile(
    r"\b(sim ?clr|sim ?siam|byol|mo ?co|dino|barlow|vic ?reg|sw ?av|sup ?con|mae|jepa|contrastive|ssl|siamese"
    r"|pre ?train\w*|auto ?encoder|vae|student|distill\w*)\b"
)
_SAVED_IN_ANOTHER_FORM = re.compile(r"(^|\.)(prompt_encoder|parametrizations)\.|weight_(g|v|orig)$")
_ADAPTER = re.compile(r"(?i)(^|\.)lora")
_BASE_LAYERS = ("", "base_layer.", "base.", "linear.")
_LANGUAGE_MODEL = re.compile(r"(^|\.)lm_head\.")


@dataclass
class Loss:
    """Parameters of one model that train and are in no save."""

    lives: list[Life]
    save: Save
    """The one that should have held them."""
    variable: str
    """What the script calls the model, if the save holds only other models."""


class Unsaved:
    def __init__(self, moment: Moment) -> None:
        self._moment, self._saving = moment, moment.state.saving
        lives = Lives(moment)
        self._by_model = [lives.of(model) for model in moment.start.models] if self._saving.is_certain else []
        self._earlier_starts = lives.earlier_starts

    def left_out(self, lives: list[Life]) -> list[Life]:
        """Those that train and that no save holds in any form."""
        held = {life.row.name for life in lives if life.saves}
        removed = set(self._saving.removed)
        return [
            life
            for life in lives
            if _moves(life) and not life.saves and life.row.identity not in removed and not _is_folded(life, held)
        ]

    def losses(self) -> list[Loss]:
        losses = []
        for lives in self._by_model:
            left_out = self.left_out(lives)
            is_apart = not any(life.saves for life in lives)
            companions = (
                self._companions({life.row.identity for life in left_out})
                if is_apart
                else [life for life in lives if life.saves]
            )
            save = self._save_of(companions)
            variable = self._variable(lives[0]) if lives and is_apart else ""
            lost = [life for life in left_out if save and not self._is_meant(life, variable, companions, save)]
            if lost and save:
                losses.append(Loss(lost, save, variable))
        return losses

    def loose(self) -> list[tuple[LooseTensor, Save]]:
        """Tensors outside the models that train with adapters or a language model, as a soft prompt does."""
        saved = {identity for save in self._saving.saves for identity in save.tensors}
        cut = {identity for each in self._moment.state.steps.cuts for identity in each.tensors}
        found = []
        for tensor in self._saving.loose:
            is_lost = tensor.identity not in saved and tensor.identity not in cut
            companions = self._companions({tensor.identity}) if is_lost and tensor.size > 1 else []
            save = self._save_of(companions) if any(map(_is_built_upon, companions)) else None
            if save and not _ONLY_FOR_TRAINING.search(_words(tensor.variable)):
                found.append((tensor, save))
        return found

    def _companions(self, identities: set[int]) -> list[Life]:
        """What is saved of the same optimizer. A model with an optimizer of its own serves the training of another."""
        held = ({each for group in found.groups for each in group.tensors} for found in self._moment.start.optimizers)
        together = {identity for tensors in held if not identities.isdisjoint(tensors) for identity in tensors}
        return [life for lives in self._by_model for life in lives if life.saves and life.row.identity in together]

    def _save_of(self, companions: list[Life]) -> Save | None:
        """The last that is meant to keep the results of this stage."""
        moving = [life for life in companions if _moves(life)]
        # A probe is trained on what an earlier stage has trained and saves.
        if not moving and any(life.row.identity in self._ever_optimized for life in companions):
            return None
        saves = {id(save) for life in moving or companions for save in life.saves if save.starts > self._earlier_starts}
        return next((save for save in reversed(self._saving.saves) if id(save) in saves), None)

    @cached_property
    def _ever_optimized(self) -> set[int]:
        others = (start for start in self._moment.state.starts if start is not self._moment.start)
        return {row.identity for start in others for model in start.models for row in model.trainable}

    def _variable(self, life: Life) -> str:
        return self._saving.variables.get(str(life.model.tree.module[""].identity), "")

    def _is_meant(self, life: Life, variable: str, companions: list[Life], save: Save) -> bool:
        """Whether its name, or its class, says that it only serves the training of what is saved."""
        tree, saved = life.model.tree, {name for each in companions for name in lineage(each.row.name)}
        is_apart = not any(each.model is life.model for each in companions)
        own = [name for name in lineage(life.row.name) if is_apart or name not in saved]
        classes = [tree.module[name].cls for name in own if name in tree.module]
        words = _words(variable, *(name.rpartition(".")[2] for name in own), *classes)
        if _ONLY_FOR_TRAINING.search(words) or re.match(r"[dD]\b", words):
            return True
        # A projector in front of a language model or beside adapters is needed to use them.
        if save.by_peft or any(map(_is_built_upon, companions)):
            return False
        if self._is_rival(life, companions):
            return True
        if not self._comes_after(life, companions):
            return False
        whole = _words(tree.model, companions[0].model.tree.model, self._variable(companions[0]))
        return bool(_PRETEXT_HEAD.search(words) or _PRETEXT_MODEL.search(whole)) or _is_mlp_head(life, own, words)

    def _comes_after(self, life: Life, companions: list[Life]) -> bool:
        """Whether it is declared, or called, after all that trains and is saved, as a head on an encoder is."""
        moving = [self._positions[each.row.identity] for each in companions if _moves(each)]
        return bool(moving) and self._positions[life.row.identity] > max(moving)

    @cached_property
    def _positions(self) -> dict[int, int]:
        rows = (row for model in self._moment.start.models for row in model.rows)
        return {row.identity: position for position, row in enumerate(rows)}

    def _is_rival(self, life: Life, companions: list[Life]) -> bool:
        """It has an optimizer that holds nothing of what is saved."""
        return any(map(_moves, companions)) and not self._companions({life.row.identity})


def _moves(life: Life) -> bool:
    # `modules_to_save` puts a copy to work in place of the original.
    is_used = not life.parameter.is_idle and ".original_module." not in life.row.name
    return life.trains and is_used and any(group.learning_rate != 0 for group in life.groups)


def _is_folded(life: Life, held: set[str]) -> bool:
    """An adapter may have been merged into the weight of its layer."""
    name = life.row.name
    if adapter := _ADAPTER.search(name):
        layer = name[: adapter.start()]
        return any(f"{layer}.{owner}weight".lstrip(".") in held for owner in _BASE_LAYERS)
    return bool(_SAVED_IN_ANOTHER_FORM.search(name))


def _is_mlp_head(life: Life, own: list[str], words: str) -> bool:
    """Self-supervised training puts several layers on its encoder. On a language model, so may a task."""
    matrices = [row for row in life.model.rows if row.dimensions > 1 and own and own[-1] in lineage(row.name)]
    is_on_language_model = "transformers" in life.model.tree.libraries
    return len(matrices) > 1 and "head" in words.split() and "class" not in words and not is_on_language_model


def _is_built_upon(life: Life) -> bool:
    return bool(_ADAPTER.search(life.row.name) or _LANGUAGE_MODEL.search(life.row.name))


def _words(*names: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", " ".join(names))
    return " ".join(re.findall(r"[a-z]+", spaced.lower()))
