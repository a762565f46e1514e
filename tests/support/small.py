"""Checkpoints cut down so that a job takes a fraction of a second."""

import re

from support.paths import MODELS
from support.tensors import edited_copy


def first_layers(family, folder, count):
    def drop_the_rest(tensors):
        for name in list(tensors):
            if (layer := re.search(r"\.(\d+)\.", name)) and int(layer[1]) >= count:
                del tensors[name]

    key = "n_layers" if family == "llada" else "num_hidden_layers"
    return edited_copy(MODELS / f"tiny-{family}", folder / family, drop_the_rest, **{key: count})
