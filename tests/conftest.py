"""Fixtures for every Python suite. Having this file here also makes `support` importable."""

import pytest

from support import Daemon


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """A running daemon with an empty data folder, shared by the tests of one file."""
    with Daemon(tmp_path_factory.mktemp("daemon") / "data") as running:
        yield running


@pytest.fixture
def own_daemon(tmp_path):
    """A running daemon for one test, which may stop, kill and restart it."""
    with Daemon(tmp_path / "data") as running:
        yield running
