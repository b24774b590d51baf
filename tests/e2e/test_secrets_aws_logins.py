"""The gateway's own AWS identity, against a mock that verifies each signature."""
import json
import urllib.parse

import pytest

from harness import Reply, free_port
from harness.aws import Signature
from harness.secrets import injected, policy_for, start_up_error

LATER = "2099-01-01T00:00:00Z"
KEYS = "aws_access_key_id = BASE\naws_secret_access_key = hidden\n"
SESSION = {"AccessKeyId": "BASE", "SecretAccessKey": "hidden", "Token": "t0ken",
           "Expiration": LATER}


class Aws:
    """Its secret says who read it, and where. A role's key id is its caller's, '>' and its name."""

    def __init__(self):
        self.keys, self.expiration = {"BASE": "hidden"}, LATER

    def __call__(self, request):
        form = dict(urllib.parse.parse_qsl(request.text))
        if "WebIdentityToken" in form:
            return self.assume(form["WebIdentityToken"], form)
        signature = Signature(request, self.keys)
        if not signature.is_valid():
            return Reply(403)
        if signature.service == "sts":
            return self.assume(signature.key_id, form)
        return Reply(200, {"SecretString": f"{signature.key_id} {signature.region}\n"})

    def assume(self, caller, form):
        if ">" in caller and int(form.get("DurationSeconds", 0)) > 3600:
            return Reply(400, "<Error><Code>ValidationError</Code><Message>The requested "
                              "DurationSeconds exceeds the 1 hour session limit for roles assumed "
                              "by role chaining.</Message></Error>")
        key_id = f"{caller}>{form['RoleArn']}{form.get('ExternalId', '')}"
        self.keys[key_id] = f"hidden{len(self.keys)}"
        return Reply(200, f"<AccessKeyId>{key_id}</AccessKeyId><SecretAccessKey>{self.keys[key_id]}"
                          f"</SecretAccessKey><SessionToken>t0ken</SessionToken>"
                          f"<Expiration>{LATER}</Expiration>")

    def metadata(self, request):
        if request.path == "/container":
            return Reply(200 if request.headers.get("authorization") == "pod" else 401, SESSION)
        if request.path.endswith("/gate"):
            return Reply(200, {**SESSION, "Expiration": self.expiration})
        return Reply(200, "gate")


@pytest.fixture
def aws(origin, site, tmp_path):
    mock = Aws()
    origin("aws.test", mock)
    mock.api = origin("api.test")
    server = origin("instance.test", mock.metadata, tls=False, address="127.0.0.1",
                    port=free_port())
    mock.url = f"http://127.0.0.1:{server.port}"
    (tmp_path / "token").write_text("pod\n")
    (tmp_path / "session").write_text(json.dumps({"Version": 1, **SESSION}))
    (site.home / ".aws").mkdir()
    (site.home / ".aws/credentials").write_text(f"[keys]\n{KEYS}[own]\n{KEYS}")
    (site.home / ".aws/config").write_text(f"""
[default]
region = eu-west-3
[profile keys]
region = eu-north-1
[profile own]
role_arn = own
source_profile = own
region = eu-west-1
[profile one]
role_arn = one
source_profile = keys
[profile two]
role_arn = two
external_id = !
source_profile = one
region = eu-west-2
[profile web]
role_arn = web
web_identity_token_file = {tmp_path}/token
region = eu-west-1
[profile process]
credential_process = cat "{tmp_path}/session"
region = eu-west-1
[profile instance]
role_arn = instance
credential_source = Ec2InstanceMetadata
region = eu-west-1
[profile loop]
role_arn = loop
source_profile = loop
[profile sso]
sso_account_id = 1
""")
    return mock


def policy(source=None, **backend):
    return policy_for(source or {"aws_secret": "who"},
                      backends={"aws": {"endpoint": "https://aws.test", **backend}})


@pytest.mark.parametrize("profile, reader", [
    ("keys", "BASE eu-north-1"), ("own", "BASE>own eu-west-1"), ("two", "BASE>one>two! eu-west-2"),
    ("web", "pod>web eu-west-1"), ("process", "BASE eu-west-1"),
    ("instance", "BASE>instance eu-west-1")])
def test_a_profile_gives_the_identity_and_the_region(aws, serve, profile, reader):
    env = {"AWS_PROFILE": profile, "AWS_EC2_METADATA_SERVICE_ENDPOINT": aws.url}
    assert injected(serve(policy(), env=env), aws.api) == reader


def test_a_profile_in_the_policy_overrides_the_variables(aws, serve):
    env = {"AWS_ACCESS_KEY_ID": "OTHER", "AWS_SECRET_ACCESS_KEY": "other", "AWS_PROFILE": "web"}
    assert injected(serve(policy(profile="keys"), env=env), aws.api) == "BASE eu-north-1"


def test_variables_may_end_in_a_newline(aws, serve):
    env = {"AWS_ACCESS_KEY_ID": "BASE\n", "AWS_SECRET_ACCESS_KEY": "hidden\n"}
    assert injected(serve(policy(), env=env), aws.api) == "BASE eu-west-3"


@pytest.mark.parametrize("profile, cause", [
    ("absent", "no AWS profile 'absent'"), ("loop", "a loop"), ("sso", "export-credentials")])
def test_a_profile_that_cannot_be_used_is_named(aws, yett, site, profile, cause):
    assert cause in start_up_error(yett, site, policy(), {"AWS_PROFILE": profile})


@pytest.mark.parametrize("in_file", [False, True], ids=["ecs", "eks"])
def test_a_container_has_its_role(aws, serve, tmp_path, in_file):
    env = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": aws.url + "/container",
           "AWS_CONTAINER_AUTHORIZATION_TOKEN" + "_FILE" * in_file:
               tmp_path / "token" if in_file else "pod"}
    assert injected(serve(policy(), env=env), aws.api) == "BASE eu-west-3"


def test_instance_credentials_are_used_past_their_expiration(aws, serve):
    aws.expiration = "2020-01-01T00:00:00Z"
    gateway = serve(policy(instance_role={"endpoint": aws.url}))
    assert injected(gateway, aws.api) == "BASE eu-west-3"


def test_a_chained_role_that_is_asked_for_too_long_names_the_duration(aws, run):
    source = {"sts": {"role_arn": "agent", "duration": "2h"}, "key": "session_token"}
    done = run(["true"], policy=policy(source), env={"AWS_PROFILE": "one"})
    assert done.returncode == 125 and "'duration' is at most 1h" in done.stderr
