"""A deny of an address, when a name resolves to it; and rules that are meant for the host."""
import pytest


@pytest.mark.parametrize("deny, refused", [
    ("{}", ["GET /", "GET /admin/x", "DELETE /"]),
    ("http://{}", ["GET /", "GET /admin/x", "DELETE /"]),
    ("{}/admin/**", ["GET /admin/x"]),
    ("DELETE http://{}", ["DELETE /"]),
    ("https://{}", []),
    ("{}:81", []),
    ("127.0.1.200", []),
])
def test_a_deny_of_an_address_applies_to_a_name_that_resolves_there(origin, serve, site, deny,
                                                                    refused):
    """One thread, so that later requests find the first one's connection in the pool."""
    server = origin("a.test", tls=False)
    gateway = serve({"allow": ["http://a.test"], "deny": [deny.format(site.address("a.test"))],
                     "gateway": {"workers": 1}})
    for line in ["GET /", "GET /admin/x", "DELETE /"]:
        method, path = line.split()
        response = gateway.request(method, f"http://a.test{path}")
        assert response.status == (403 if line in refused else 200), line
        if line in refused:
            assert "an address that a deny rule names" in response.json()["reason"]
    assert len(server.requests) == 3 - len(refused)


def test_a_reload_that_denies_the_address_stops_use_of_a_pooled_connection(origin, serve, site):
    origin("a.test", tls=False)
    policy = {"allow": ["http://a.test"], "gateway": {"workers": 1}}
    gateway = serve(policy)
    assert gateway.get("http://a.test/").status == 200
    gateway.reload({**policy, "deny": [site.address("a.test")]})
    assert gateway.get("http://a.test/").status == 403


@pytest.mark.parametrize("deny, address, url, status", [
    ("8.8.4.4", "8.8.4.4", "https://a.test/", 1),
    ("8.8.4.4", "64:ff9b::808:404", "https://a.test/", 1),
    ("8.8.4.4", "8.8.4.5", "https://a.test/", 0),
    ("8.8.4.4", "8.8.4.4", "tcp://a.test:22", 1),
    ("8.8.4.4/admin", "8.8.4.4", "tcp://a.test:22", 1),
    ("https://8.8.4.4/admin", "8.8.4.4", "tcp://a.test:22", 0),
    ("8.8.4.4/admin", "8.8.4.4", "https://a.test/x/../admin", 1),
    ("[2001:4860::1]/admin", "2001:4860:0::1", "https://a.test/ADMIN", 1),
])
def test_explain_applies_an_inherited_deny_to_an_address(yett, site, deny, address, url, status):
    path = site.write_policy({"deny": [deny],
                              "policies": {"ci": {"allow": ["a.test", "tcp://a.test:22"]}}})
    done = yett("explain", "--policy", path, "--as", "ci", "--address", address, url)
    assert (done.returncode, "a deny rule names" in done.stdout) == (status, bool(status))


@pytest.mark.parametrize("rule, advice", [
    ("http://127.0.0.1:80", "http://host.internal:80"),
    ("localhost:5432", "tcp://host.internal:5432"),
    ("http://host.docker.internal:11434", "http://host.internal:11434"),
])
def test_a_run_points_from_other_names_for_the_host_to_host_internal(run, rule, advice):
    done = run("true", "--allow", rule)
    assert done.returncode == 0 and f"allow {advice} " in done.stderr


def test_a_refusal_of_such_a_name_points_there_too(yett):
    done = yett("explain", "--allow", "a.test", "http://host.docker.internal:81/")
    assert "--allow http://host.internal:81" in done.stdout
