import httpx


def test_the_api_needs_the_password(prefect_server):
    url = f"{prefect_server.api_url}/admin/version"
    assert httpx.get(url).status_code == 401
    assert httpx.get(url, auth=("ope", "guess")).status_code == 401
    assert prefect_server.api.get("/admin/version").status_code == 200


def test_a_change_needs_a_csrf_token(prefect_server):
    auth = tuple(prefect_server.password.split(":"))
    refused = httpx.post(f"{prefect_server.api_url}/flows/", json={"name": "x"}, auth=auth)
    assert refused.status_code == 403
    assert prefect_server.api.post("/flows/count").status_code == 200


def test_other_sites_may_not_read_answers(prefect_server):
    answer = prefect_server.api.get("/health", headers={"Origin": "https://example.com"})
    assert "access-control-allow-origin" not in answer.headers


def test_the_server_sends_no_telemetry(prefect_server):
    settings = prefect_server.api.get("/admin/settings").json()
    assert settings["server"]["analytics_enabled"] is False
