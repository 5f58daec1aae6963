import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from tests.platform.http.serving import TOKEN, InThisProcess
from urbanloc import Workspace
from urbanloc.errors import InputError
from urbanloc.jobs.environment import Settings
from urbanloc.platform.http.app import create_app
from urbanloc.platform.http.token import api_token

PUBLIC = re.compile(r"/openapi\.json|/healthz|/map(/.*)?")


def every_route():
    routes = iter_route_contexts(create_app(Workspace, TOKEN, InThisProcess()).routes)
    return [(method, route.path) for route in routes for method in route.methods]


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


def test_every_route_but_the_page_and_the_health_check_needs_the_token(service):
    routes = every_route()
    assert ("POST", "/sql") in routes
    wrong = [{}, {"Authorization": f"Bearer {TOKEN[:-1]}"}, {"Authorization": TOKEN}, {"Authorization": b"Bearer \xff"}]
    with httpx.Client(base_url=service.base_url, trust_env=False) as stranger:
        for method, path in routes:
            for headers in wrong:
                reply = stranger.request(method, re.sub(r"\{.*?\}", "1", path), headers=headers)
                assert (reply.status_code == 401) != bool(PUBLIC.fullmatch(path)), (method, path)
                assert reply.headers["X-Content-Type-Options"] == "nosniff"
                assert "frame-ancestors 'none'" in reply.headers["Content-Security-Policy"]
                assert not any(name.startswith("access-control") for name in reply.headers)


@pytest.mark.parametrize(
    ("role", "allowed"), [("viewer", "/sql"), ("reviewer", "/sql|.*}/(reviews|objects|undo|decision|localize)")]
)
def test_a_role_changes_only_what_it_may(service, workspace, role, allowed):
    headers = bearing(workspace.tokens.add(f"only a {role}", role))
    for method, path in every_route():
        reply = service.request(method, re.sub(r"\{.*?\}", "1", path), headers=headers)
        assert (reply.status_code != 403) == bool(method in ("GET", "HEAD") or re.fullmatch(allowed, path)), path
        assert reply.status_code != 401
    workspace.tokens.revoke(f"only a {role}")


def test_a_named_token_is_listed_and_revoked_and_never_stored(service, workspace, stores, cli):
    token = cli("token", "add", "Zoë's [b]desk", "--role", "admin").stdout.strip()
    assert service.get("/me", headers=bearing(token)).json() == {"name": "Zoë's [b]desk", "role": "admin"}
    assert service.get("/me").json() == {"name": None, "role": "admin"}
    assert "Zoë's [b]desk  admin" in cli("token", "list").stdout
    assert token[-20:] not in str(stores.db.connection.execute("select token::text from token").fetchall())
    for name, role, message in [("Zoë's [b]desk", "viewer", "already"), ("", "viewer", "1 to 100"), ("a", "x", "role")]:
        with pytest.raises(InputError, match=message):
            workspace.tokens.add(name, role)
    cli("token", "revoke", "Zoë's [b]desk")
    assert service.get("/me", headers=bearing(token)).status_code == 401 and workspace.tokens.list() == []


def test_openapi_says_which_routes_need_the_token_and_no_page_loads_from_outside(service):
    for path, operations in service.get("/openapi.json").json()["paths"].items():
        assert all(("security" in operation) != bool(PUBLIC.fullmatch(path)) for operation in operations.values())
    assert service.get("/docs").status_code == service.get("/redoc").status_code == 404


def test_a_large_body_is_refused_even_without_a_stated_length(service):
    reply = service.post("/sql", content=iter([b" " * 2**16] * 17), headers={"Content-Type": "application/json"})
    assert reply.status_code == 413


def test_a_generated_token_is_private_and_stays(tmp_path, cli):
    home = tmp_path / "new"
    with ThreadPoolExecutor(8) as pool:
        (token,) = set(pool.map(api_token, [Settings(home=home, api_token=None)] * 8))
    assert len(token) == 64
    assert [(path.name, path.stat().st_mode & 0o777) for path in home.iterdir()] == [("api-token", 0o600)]
    assert cli("token", URBANLOC_HOME=str(home), URBANLOC_API_TOKEN="").stdout == f"{token}\n"
    assert api_token(Settings(home=home, api_token="from-a-file\r\n")) == "from-a-file"


def test_an_empty_token_is_never_accepted(tmp_path):
    (tmp_path / "api-token").write_text("\n")
    for given in (None, " "):
        with pytest.raises(InputError, match="must hold a token"):
            api_token(Settings(home=tmp_path, api_token=given))


def test_a_short_token_serves_only_this_machine(workspace, monkeypatch):
    monkeypatch.setenv("URBANLOC_API_TOKEN", "short")
    with Workspace() as opened, pytest.raises(InputError, match="16 characters"), opened.serve("0.0.0.0", 0):
        pass
