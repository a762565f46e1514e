"""What the Python suites share: the real daemon on loopback, and a client for it."""

from support.client import Client, expect, problem, tar_of
from support.daemon import Daemon, parent_of, run_quantd, wait_until
from support.paths import CORPORA, MODELS, QUANTD, ROOT, SANITIZED, real_model

__all__ = [
    "CORPORA",
    "MODELS",
    "QUANTD",
    "ROOT",
    "SANITIZED",
    "Client",
    "Daemon",
    "expect",
    "parent_of",
    "problem",
    "real_model",
    "run_quantd",
    "tar_of",
    "wait_until",
]
