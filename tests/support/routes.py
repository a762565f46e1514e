"""The daemon's route table, read from its source."""

import re

from support.paths import ROOT

# Each row's method, pattern, and the rest of its text.
TABLE = re.findall(r'\{"([A-Z]+)",\s*"(/[^"]*)"([^}]*)\}', (ROOT / "api/routes.c").read_text())
ROUTES = [(method, path) for method, path, _ in TABLE]


def url_for(pattern):
    return re.sub(r"\{\w+\}", "absent", pattern)
