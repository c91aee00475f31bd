"""What bears on an optimizer's groups besides their own settings: plain data."""

import re
from dataclasses import dataclass

from freezelint.locations import Location
from freezelint.records.codec import stored

_FACTOR = r"(scale|scaler|scaling|mult|multi|multiplier|factor|ratio)"
_SCALES = {
    "lr": rf"\w*(lr|learning_rate)_{_FACTOR}|(layer|lr|layer_lr)_(decay|scale)",
    "weight_decay": rf"(wd|decay|weight_decay)_{_FACTOR}",
}


def setting_scaled_by(key: str) -> str:
    """`lr` for a key such as `lr_scale`. Empty for one that is no scale."""
    return next((setting for setting, spelling in _SCALES.items() if re.fullmatch(spelling, key)), "")


@stored
@dataclass
class GradientMask:
    """A line that sets a fixed part of some gradients to zero."""

    place: Location
    tensors: list[int]
    keeps_weights: bool
    """The project also copies weights back, or has pruned them to zero."""
