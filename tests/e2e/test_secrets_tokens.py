"""OAuth 2, GitHub Apps and Google Cloud, against mocks that verify each login."""
import base64
import concurrent.futures
import datetime
import json
import threading
import time
import urllib.parse

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from harness import Reply, free_port, need, wait_until
from harness.secrets import basic, injected, policy_for, start_up_error
from test_upstream import Parent

CLIENT_SECRET = "hidden: a+b/c"
OAUTH = {"token_url": "https://login.test/token/", "client_id": "my app",
         "client_secret": {"env": "CLIENT_SECRET"}, "scope": ["read", "write"]}
ENV = {"CLIENT_SECRET": CLIENT_SECRET}


def form_of(request):
    assert request.headers["content-type"] == "application/x-www-form-urlencoded"
    return dict(urllib.parse.parse_qsl(request.text))


def in_an_hour():
    later = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=1)
    return later.strftime("%Y-%m-%dT%H:%M:%SZ")


class KeyPair:
    def __init__(self):
        self._key = rsa.generate_private_key(65537, 2048)
        self.pem = self._key.private_bytes(serialization.Encoding.PEM,
                                           serialization.PrivateFormat.TraditionalOpenSSL,
                                           serialization.NoEncryption()).decode()

    def claims(self, jwt):
        """Those of a token that this key signed and that is good now, with its `kid`; or {}."""
        header, claims, signature = (base64.urlsafe_b64decode(f"{part}==")
                                     for part in jwt.split("."))
        try:
            self._key.public_key().verify(signature, jwt.rpartition(".")[0].encode(),
                                          padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return {}
        header, claims = json.loads(header), json.loads(claims)
        assert header["alg"] == "RS256" and claims["iat"] <= time.time() < claims["exp"]
        return {**claims, "kid": header.get("kid")}


@pytest.fixture(scope="module")
def key_pair():
    return KeyPair()


class OAuthServer:
    def __init__(self, lifetime=3600, delay=0):
        self.lifetime, self.delay, self.issued, self.revoked = lifetime, delay, [], []
        self.outage = None

    def __call__(self, request):
        form = form_of(request)
        time.sleep(self.delay)
        if self.outage:
            return self.outage
        in_body = (form.get("client_id"), form.get("client_secret")) == ("my app", CLIENT_SECRET)
        in_head = request.headers.get("authorization") == basic("my%20app:hidden%3A%20a%2Bb%2Fc")
        if in_body == in_head:
            return Reply(401, {"error": "invalid_client", "error_description": str(request.head)})
        if request.path == "/revoke":
            self.revoked.append(form["token"])
            return Reply(200)
        assert (request.path, form["grant_type"], form["scope"]) == (
            "/token/", "client_credentials", "read write")
        self.issued.append(f"token-number-{len(self.issued)}")
        if "client_id" in form:
            return Reply(200, f"access_token={self.issued[-1]}&expires_in={self.lifetime}")
        return Reply(200, {"access_token": self.issued[-1], "expires_in": self.lifetime})


@pytest.mark.parametrize("auth", ["basic", "body"])
def test_many_waiting_requests_share_one_token(origin, serve, auth):
    api, server = origin("api.test"), OAuthServer(delay=0.2)
    origin("login.test", server)
    policy = policy_for({"oauth2": {**OAUTH, "auth": auth}}, gateway={"workers": 2})
    gateway = serve(policy, env=ENV)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        tokens = set(pool.map(lambda _: injected(gateway, api), range(8)))
    assert list(tokens) == server.issued == ["token-number-0"]


def test_a_token_is_replaced_ahead_of_its_end_and_failures_back_off(origin, serve):
    api, server = origin("api.test"), OAuthServer(lifetime=2)
    login = origin("login.test", server)
    gateway = serve(policy_for({"oauth2": OAUTH}), env=ENV)
    assert injected(gateway, api) == "token-number-0"
    gateway.audit.wait_for(2, type="secret", action="minted")
    assert injected(gateway, api) in server.issued[1:]
    server.outage = Reply(503)
    wait_until(lambda: injected(gateway, api) is None)
    asked = len(login.requests)
    assert [injected(gateway, api) for _ in range(20)] == [None] * 20
    assert len(login.requests) - asked < 10
    server.outage = None
    wait_until(lambda: injected(gateway, api))


def test_each_sandbox_has_its_own_token_which_is_revoked_at_its_end(origin, serve):
    api, server = origin("api.test"), OAuthServer()
    origin("login.test", server)
    identity = {"sources": [{"range": "127.0.2.1/32", "idle": "1s"}, {"range": "127.0.2.2/32"}]}
    gateway = serve(policy_for({"oauth2": {**OAUTH, "revoke_url": "https://login.test/revoke"}},
                               gateway={"identity": identity}), env=ENV)
    brief, lasting = (injected(gateway, api, source=f"127.0.2.{n}") for n in (1, 2))
    assert brief != lasting == injected(gateway, api, source="127.0.2.2")
    assert wait_until(lambda: server.revoked) == [brief]
    assert gateway.stop() == 0
    assert server.revoked == [brief, lasting]


def test_a_backend_is_reached_through_the_parent_proxy(origin, serve):
    api, parent = origin("api.test"), Parent({"login.test": "127.0.3.1"})
    origin("login.test", OAuthServer(), address="127.0.3.1")
    proxy = {"url": origin("proxy.test", parent, tls=False, port=8080).url, "user": "svc",
             "password": {"env": "PASSWORD"}, "bypass": ["api.test"]}
    gateway = serve(policy_for({"oauth2": OAUTH}, gateway={"upstream": {"proxy": proxy}}),
                    env={**ENV, "PASSWORD": "hunter2"})
    assert injected(gateway, api) == "token-number-0"
    assert parent.lines == ["CONNECT login.test:443"]


@pytest.mark.parametrize("failures, action", [(2, "revoked"), (3, "revoke_failed")])
def test_a_revocation_is_tried_three_times(origin, run, failures, action):
    server, tries = OAuthServer(), []

    def unsteady(request):
        if request.path == "/revoke":
            tries.append(request)
        return Reply(503) if 0 < len(tries) <= failures else server(request)
    origin("login.test", unsteady)
    done = run(["true"], env=ENV,
               policy=policy_for({"oauth2": {**OAUTH, "revoke_url": "https://login.test/revoke"}}))
    assert (len(tries), done.audit.events(type="secret")[-1]["action"]) == (3, action)
    assert server.revoked == (server.issued if action == "revoked" else [])


@pytest.mark.slow
def test_a_request_waits_30_seconds_for_its_secret_and_is_never_sent(origin, serve):
    api = origin("api.test")
    answer = threading.Event()
    origin("login.test", lambda _: answer.wait(60) and Reply(503))
    gateway = serve(policy_for({"oauth2": {**OAUTH, "timeout": "1m"}}), env=ENV)
    started = time.monotonic()
    try:
        with gateway.tls("api.test") as wire:
            wire.socket.settimeout(50)
            assert wire.request("GET", "/", "api.test").json()["error"] == "secret_unavailable"
    finally:
        answer.set()
    assert 29 < time.monotonic() - started < 45 and not api.requests


@pytest.mark.parametrize("answer, cause", [
    (None, "401 invalid_client"),
    (Reply(200, {"error": "invalid_scope"}), "200 invalid_scope"),
    (Reply(400, {"error": "hidden_wrong"}), "400 ************"),
    (Reply(200, "<html>"), "no usable access_token"),
    (Reply(200, {"access_token": "hidden\r\nX: y"}), "not legal in a header"),
])
def test_a_run_whose_token_cannot_be_minted_does_not_start(origin, run, answer, cause):
    server = OAuthServer()
    server.outage = answer
    origin("login.test", server)
    done = run("echo ran", policy=policy_for({"oauth2": OAUTH}),
               env={"CLIENT_SECRET": "hidden_wrong"})
    assert (done.returncode, done.stdout) == (125, "")
    assert "secret 'key'" in done.stderr and cause in done.stderr
    assert "hidden" not in done.stderr + done.audit.text


class GitHub:
    TOKEN = "ghs_" + "a.b-c_" * 86

    def __init__(self, key_pair):
        self.key_pair, self.live, self.narrowing = key_pair, False, None

    def __call__(self, request):
        bearer = request.headers["authorization"].removeprefix("Bearer ")
        assert request.headers["x-github-api-version"] and request.headers["user-agent"]
        if (request.method, request.path) == ("DELETE", "/api/v3/installation/token"):
            self.live &= bearer != self.TOKEN
            return Reply(204)
        claims = self.key_pair.claims(bearer)
        if claims.get("iss") != "42" or claims["exp"] > time.time() + 600:
            return Reply(401, {"message": f"bad token {bearer}"})
        if request.path in ("/api/v3/repos/acme/app/installation",
                            "/api/v3/orgs/acme/installation", "/api/v3/users/ann/installation"):
            return Reply(200, {"id": 7})
        if request.path.startswith("/api/v3/repos/moved-to-"):
            host = request.path.split("/")[4].removeprefix("moved-to-")
            return Reply(301, {},
                         {"Location": f"https://{host}/api/v3/repos/acme/app/installation"})
        if (request.method, request.path) != ("POST", "/api/v3/app/installations/7/access_tokens"):
            return Reply(404, {})
        self.live, self.narrowing = True, request.json()
        return Reply(201, {"token": self.TOKEN, "expires_at": in_an_hour()})


def github_app(**settings):
    return {"github_app": {"app_id": 42, "private_key": {"file": "app.pem"},
                           "endpoint": "https://hub.test/api/v3", **settings}}


@pytest.mark.parametrize("settings, narrowing", [
    ({"repositories": ["acme/app", "acme/lib"], "permissions": {"contents": "read"}},
     {"repositories": ["app", "lib"], "permissions": {"contents": "read"}}),
    ({"installation_id": 7, "repositories": "app"}, {"repositories": ["app"]}),
    ({"owner": "acme"}, {}),
    ({"owner": "ann"}, {}),
    ({"repositories": "moved-to-hub.test/app"}, {"repositories": ["app"]}),
])
def test_a_github_token_is_narrowed_and_revoked(origin, run, tmp_path, key_pair, settings,
                                                narrowing):
    api, github = origin("api.test"), GitHub(key_pair)
    origin("hub.test", github)
    (tmp_path / "app.pem").write_text(key_pair.pem)
    done = run([need("curl"), "-sS", "https://api.test/"],
               policy=policy_for(github_app(**settings)))
    assert done.stdout == "ok"
    assert api.requests[0].headers["authorization"] == f"Bearer {GitHub.TOKEN}"
    assert (github.narrowing, github.live) == (narrowing, False)


@pytest.mark.parametrize("settings, cause", [
    ({"installation_id": 7, "app_id": 43}, "401; check 'app_id'"),
    ({"repositories": "moved-to-other.test/app"}, "301; it redirects to another host"),
    ({"owner": "other"}, "404; check that the app is installed"),
    ({"installation_id": 7, "private_key": {"env": "CLIENT_SECRET"}}, "must be RSA"),
])
def test_github_mistakes_are_named(origin, run, tmp_path, key_pair, settings, cause):
    origin("hub.test", GitHub(key_pair))
    (tmp_path / "app.pem").write_text(key_pair.pem)
    done = run(["true"], policy=policy_for(github_app(**settings)), env=ENV)
    assert done.returncode == 125 and cause in done.stderr and "eyJ" not in done.stderr


@pytest.mark.parametrize("headers, least", [
    ({"Retry-After": "120"}, 120), ({}, 60),
    ({"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "4000000000"}, 3600)])
def test_githubs_rate_limit_is_named_and_not_pressed(origin, run, tmp_path, key_pair, headers,
                                                     least):
    hub = origin("hub.test", lambda _: Reply(403, {"message": "a rate limit is hit"}, headers))
    (tmp_path / "app.pem").write_text(key_pair.pem)
    done = run(["true"], policy=policy_for(github_app(installation_id=7)))
    assert f"rate limit is reached, for {least} s" in done.stderr and len(hub.requests) == 1


class Google:
    """The secret is "123456789", whose CRC-32C is the algorithm's published check value."""
    SCOPE = "https://www.googleapis.com/auth/cloud-platform"

    def __init__(self, key_pair):
        self.key_pair, self.checksum = key_pair, 0xE3069283

    def __call__(self, request):
        bearer = request.headers.get("authorization")
        if request.path == "/token":
            return self.log_in(form_of(request))
        if request.path == "/identity" and request.headers.get("metadata") == "True":
            return Reply(200, {"id": "a.web.identity"})
        if request.path == "/act-as" and bearer == "Bearer federated":
            return Reply(200, {"accessToken": "access", "expireTime": in_an_hour()})
        if request.path == "/computeMetadata/v1/instance/service-accounts/default/token":
            assert request.headers["metadata-flavor"] == "Google"
            return Reply(200, {"access_token": "access", "expires_in": 3600})
        if bearer != "Bearer access":
            return Reply(401, {"error": {"status": "UNAUTHENTICATED"}})
        if request.path != "/v1/projects/p/secrets/s/versions/latest:access":
            return Reply(404, {"error": {"status": "NOT_FOUND"}})
        return Reply(200, {"payload": {"data": "MTIzNDU2Nzg5", "dataCrc32c": str(self.checksum)}})

    def log_in(self, form):
        if form["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange":
            assert (form["subject_token"], form["audience"]) == ("a.web.identity", "//pool")
            return Reply(200, {"access_token": "federated", "expires_in": 3600})
        if form["grant_type"] == "refresh_token":
            assert (form["client_id"], form["client_secret"]) == ("gcloud", "hidden")
            return Reply(200, {"access_token": form["refresh_token"], "expires_in": 3600})
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        wanted = {"iss": "gate@p.test", "kid": "k1", "scope": self.SCOPE,
                  "aud": "https://oauth2.googleapis.com/token"}
        if not wanted.items() <= self.key_pair.claims(form["assertion"]).items():
            return Reply(400, {"error": "invalid_grant"})
        return Reply(200, {"access_token": "access", "expires_in": 3600})


@pytest.fixture
def google(origin, key_pair, tmp_path):
    mock = Google(key_pair)
    mock.origin = origin("google.test", mock)
    (tmp_path / "account.json").write_text(json.dumps({
        "client_email": "gate@p.test", "private_key": key_pair.pem, "private_key_id": "k1",
        "token_uri": "https://google.test/token"}))
    (tmp_path / "jwt").write_text("a.web.identity")
    return mock


def google_policy(name, **login):
    backend = {"project": "p", "endpoint": "https://google.test", **login}
    return policy_for({"gcp_secret": name}, backends={"gcp": backend})


@pytest.mark.parametrize("way", ["credentials", "environment", "web_identity", "instance_role"])
def test_a_google_secret_is_read_with_each_identity(origin, serve, google, tmp_path, way):
    api = origin("api.test")
    metadata = origin("instance.test", google, tls=False, address="127.0.0.1", port=free_port())
    login = {"credentials": {"credentials": {"file": "account.json"}},
             "environment": {},
             "web_identity": {"token_url": "https://google.test/token", "web_identity": {
                 "audience": "//pool", "token_file": "jwt",
                 "impersonation_url": "https://google.test/act-as"}},
             "instance_role": {"instance_role": {"endpoint": f"http://127.0.0.1:{metadata.port}"}}}
    env = {} if login[way] else {"GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "account.json"}
    assert injected(serve(google_policy("s", **login[way]), env=env), api) == "123456789"


USER = {"type": "authorized_user", "client_id": "gcloud", "client_secret": "hidden",
        "refresh_token": "access", "token_uri": "https://google.test/token"}
ACT_AS = {"service_account_impersonation_url": "https://google.test/act-as"}
EXTERNAL = {"type": "external_account", "audience": "//pool", **ACT_AS,
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": "https://google.test/token"}


@pytest.mark.parametrize("way", ["user", "impersonated", "file", "url"])
def test_each_type_of_google_credentials_file_is_read(origin, serve, google, site, tmp_path, way):
    api = origin("api.test")
    content = {
        "user": {**USER, "quota_project_id": "billed"},
        "impersonated": {"type": "impersonated_service_account", "delegates": [], **ACT_AS,
                         "source_credentials": {**USER, "refresh_token": "federated"}},
        "file": {**EXTERNAL, "credential_source": {"file": str(tmp_path / "jwt")}},
        "url": {**EXTERNAL, "credential_source": {
            "url": "https://google.test/identity", "headers": {"Metadata": "True"},
            "format": {"type": "json", "subject_token_field_name": "id"}}}}[way]
    (site.home / ".config/gcloud").mkdir(parents=True)
    (site.home / ".config/gcloud/application_default_credentials.json").write_text(
        json.dumps(content))
    assert injected(serve(google_policy("s")), api) == "123456789"
    assert google.origin.requests[-1].headers.get("x-goog-user-project") == content.get(
        "quota_project_id")


def test_a_google_credential_source_that_is_not_read_is_named(yett, site, google, tmp_path):
    (tmp_path / "external.json").write_text(json.dumps(
        {**EXTERNAL, "credential_source": {"executable": {"command": "true"}}}))
    assert "a file or a url" in start_up_error(yett, site,
                                               google_policy("s", key_file="external.json"))


def test_google_mistakes_are_named(yett, site, google):
    def error(name, **login):
        return start_up_error(yett, site, google_policy(name, **login))
    assert "404 NOT_FOUND" in error("projects/p/secrets/t", key_file="account.json")
    assert "has no Google identity" in error("s")
    assert "service account's key" in error("s", key_file="jwt")
    google.checksum += 1
    assert "checksum" in error("s", key_file="account.json")
    google.key_pair = KeyPair()
    assert "400 invalid_grant" in error("s", key_file="account.json")
