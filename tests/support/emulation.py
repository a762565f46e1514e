"""The CUDA back end under its host emulation, whose settings are in its runtime.cpp."""

import shutil

from support.paths import QUANTD

EMULATED = QUANTD.parent / "tests/kernels/emulation/quantd-cuda.so"


def installed(folder):
    """A copy of the program, which loads the modules beside it."""
    for module in QUANTD.parent.glob("quantd-cpu*.so"):
        shutil.copy(module, folder)
    shutil.copy(EMULATED, folder)
    return shutil.copy(QUANTD, folder)
