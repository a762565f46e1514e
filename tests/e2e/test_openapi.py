"""The route table against openapi.json, and what every route has in common."""

import re

import pytest

from support import ROOT, expect, problem
from support.routes import ROUTES, TABLE, url_for


@pytest.fixture(scope="module")
def document(daemon):
    return expect(daemon.get("/openapi.json"), 200)


def resolve(document, node):
    if "$ref" not in node:
        return node
    for key in node["$ref"].split("/")[1:]:
        document = document[key]
    return document


def test_the_document_has_exactly_the_routes_and_their_queries(document):
    routed = {}
    for method, path, rest in TABLE:
        query = re.search(r'\.query = "([^"]*)"', rest)
        routed[method, path] = query[1].split(", ") if query else []
    described = {}
    for path, item in document["paths"].items():
        for method in item.keys() - {"parameters"}:
            parameters = [resolve(document, each) for each in item[method].get("parameters", [])]
            described[method.upper(), path] = [p["name"] for p in parameters if p["in"] == "query"]
    assert routed == described


def test_the_job_schema_is_spliced_in(document):
    assert "fair-calib" in str(document["components"]["schemas"]["JobRequest"])


def test_no_row_of_the_table_escapes_these_tests():
    source = (ROOT / "api/routes.c").read_text()
    table = source.partition("routes[] = {")[2].partition("\n};")[0]
    assert len(ROUTES) == len(re.findall(r"^    \S", table, re.MULTILINE))


@pytest.mark.parametrize(("method", "pattern"), ROUTES)
def test_only_the_health_check_and_the_page_are_open(daemon, method, pattern):
    wanted = {"/healthz": 200, "/": 200, "/web/{file}": 404}.get(pattern, 401)

    def status(method, token=None, **headers):
        headers["Authorization"] = token and f"Bearer {token}"
        return daemon.request(method, url_for(pattern), headers=headers).status_code

    assert status(method) == status(method, daemon.token[:-1]) == wanted
    assert method != "GET" or status("HEAD") == wanted
    assert status("POST", **{"X-HTTP-Method-Override": method}) == 401


@pytest.mark.parametrize(("method", "pattern"), [r for r in ROUTES if "/quantd/" not in r[1]])
def test_an_unknown_query_parameter_is_named(daemon, method, pattern):
    assert "'colour'" in problem(daemon.request(method, url_for(pattern) + "?colour=red"), 422)


@pytest.mark.parametrize(
    ("method", "pattern"), [r[:2] for r in TABLE if "UPLOAD" not in r[2] and "{" in r[1]]
)
def test_what_does_not_exist_is_named(daemon, method, pattern):
    assert "'absent'" in problem(daemon.request(method, url_for(pattern)), 404)


def test_unknown_paths_and_methods(daemon):
    assert "/v1/nothing" in problem(daemon.get("/v1/nothing"), 404)
    response = daemon.put("/v1/jobs")
    problem(response, 405)
    assert response.headers["Allow"] == "GET, HEAD, POST"


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=1001", "limit=1.5", "limit", "limit=1&limit=2"]
)
def test_a_bad_limit_is_named(daemon, query):
    assert "'limit'" in problem(daemon.get(f"/v1/jobs?{query}"), 422)


@pytest.mark.parametrize("url", ["/v1/corpora/a%00b", "/v1/jobs/%ff", "/v1/jobs?after=%ff"])
def test_a_url_must_be_text(daemon, url):
    assert "UTF-8" in problem(daemon.get(url), 400)
