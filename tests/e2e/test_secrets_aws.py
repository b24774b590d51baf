"""Secrets Manager, STS and S3 on moto, behind a front that checks signatures; and re-signing."""
import base64
import gzip
import hashlib
import json
import random
import urllib.parse

import pytest

from harness import Reply, Wire, free_port, isolation, need
from harness.aws import CheckingFront, Signature, sha256, signed_chunks
from harness.process import Server
from harness.secrets import injected, placeholders, policy_for, start_up_error

KEY_ID, KEY = "AKIAGATEWAYOFTHETEST", "gateway/Secret+Key0123456789abcdefghijklm"
ENV = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": KEY}
KEYS = {"access_key_id": KEY_ID, "secret_access_key": {"env": "AWS_SECRET_ACCESS_KEY"}}
BACKEND = {"region": "us-east-1", "endpoint": "https://aws.test"}
ROLE = "arn:aws:iam::123456789012:role/agent"


def dummy_signature(service, region="us-east-1", algorithm="AWS4-HMAC-SHA256"):
    return {"Authorization": f"{algorithm} Credential=DUMMY/20200101/{region}/{service}/"
                             f"aws4_request, SignedHeaders=host;x-own, Signature={'0' * 64}"}


@pytest.fixture(scope="module")
def moto():
    port = free_port()
    with Server([need("moto_server"), "-H", "127.0.0.1", "-p", port], port=port,
                env={"PATH": isolation.PATH, "AWS_EC2_METADATA_DISABLED": "true"}) as server:
        yield server


def ask_moto(moto, service, method, target, body=None, headers=None):
    with Wire.connect("127.0.0.1", moto.port) as wire:
        response = wire.request(method, target, f"127.0.0.1:{moto.port}",
                                {**dummy_signature(service), **(headers or {})}, body)
    assert response.status == 200, response
    return response


def create_secret(moto, name, **value):
    ask_moto(moto, "secretsmanager", "POST", "/", {"Name": name, **value},
             {"X-Amz-Target": "secretsmanager.CreateSecret",
              "Content-Type": "application/x-amz-json-1.1"})


@pytest.fixture
def front(moto, origin):
    handler = CheckingFront(moto.port, {KEY_ID: KEY})
    handler.origin = origin("aws.test", handler)
    return handler


def test_secrets_manager_gives_text_json_and_bytes(moto, front, origin, serve):
    api = origin("api.test")
    create_secret(moto, "ci/json", SecretString=json.dumps({"token": "from-json", "user": "u"}))
    create_secret(moto, "ci/text", SecretString="from-text")
    create_secret(moto, "ci/bytes", SecretBinary="ZnJvbS1ieXRlcw==")
    policy = policy_for({"aws_secret": "ci/json", "key": "token"},
                        {"headers": {"Authorization": "${key} ${text} ${bytes}"}},
                        backends={"aws": BACKEND})
    policy["secrets"].update(text={"aws_secret": "ci/text", "stage": "AWSCURRENT"},
                             bytes={"aws_secret": "ci/bytes"})
    assert injected(serve(policy, env=ENV), api) == "from-json from-text from-bytes"
    assert {signature.service for signature in front.signatures} == {"secretsmanager"}


@pytest.mark.parametrize("env, backend, cause", [
    (ENV, BACKEND, "ResourceNotFoundException"),
    ({**ENV, "AWS_SECRET_ACCESS_KEY": "wrong"}, BACKEND, "answered 403"),
    ({}, BACKEND, "has no AWS identity"),
    (ENV, {"endpoint": "https://aws.test"}, "no region"),
])
def test_mistakes_are_named(front, yett, site, env, backend, cause):
    policy = policy_for({"aws_secret": "absent"}, backends={"aws": backend})
    said = start_up_error(yett, site, policy, env)
    assert "secret 'key'" in said and cause in said and KEY not in said


@pytest.mark.parametrize("in_policy", [True, False])
def test_the_gateway_logs_in_with_a_web_identity(moto, front, origin, serve, tmp_path, in_policy):
    api = origin("api.test")
    create_secret(moto, f"web{in_policy}", SecretString="the-value")
    (tmp_path / "jwt").write_text("a.web.identity\n")
    login = {"web_identity": {"role_arn": ROLE, "token_file": "jwt"}} if in_policy else {}
    env = {} if in_policy else {"AWS_ROLE_ARN": ROLE,
                                "AWS_WEB_IDENTITY_TOKEN_FILE": tmp_path / "jwt"}
    policy = policy_for({"aws_secret": f"web{in_policy}"}, backends={"aws": {**BACKEND, **login}})
    assert injected(serve(policy, env=env), api) == "the-value"
    assert b"WebIdentityToken=a.web.identity" in front.origin.requests[0].body
    assert front.signatures[0].key_id in front.tokens


def test_the_instance_role_is_used_when_the_policy_asks(moto, front, origin, serve):
    def metadata(request):
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            return Reply(200, "session")
        assert request.headers["x-aws-ec2-metadata-token"] == "session"
        role = request.path.removeprefix("/latest/meta-data/iam/security-credentials/")
        return Reply(200, {"": "gate\n", "gate": {
            "AccessKeyId": KEY_ID, "SecretAccessKey": KEY, "Token": "instance-token",
            "Expiration": "2099-01-01T00:00:00Z"}}[role])
    api = origin("api.test")
    mock = origin("instance.test", metadata, tls=False, address="127.0.0.1", port=free_port())
    create_secret(moto, "instance", SecretString="the-value")
    front.tokens[KEY_ID] = "instance-token"
    backend = {**BACKEND, "instance_role": {"endpoint": f"http://127.0.0.1:{mock.port}"}}
    gateway = serve(policy_for({"aws_secret": "instance"}, backends={"aws": backend}))
    assert injected(gateway, api) == "the-value"


def test_the_aws_cli_copies_100_mib_with_dummy_keys_and_a_minted_role(moto, front, serve, yett,
                                                                      tmp_path):
    session_policy = {"Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}
    gateway = serve(policy_for({"sts": {"role_arn": ROLE, "policy": session_policy}},
                               {"sigv4": {"secret": "key", "region": "us-east-1", "service": "s3"}},
                               "https://aws.test/bucket/**", backends={"aws": {**BACKEND, **KEYS}}),
                    env=ENV)
    ask_moto(moto, "s3", "PUT", "/bucket")
    data = random.Random(1).randbytes(1 << 20) * 100
    (tmp_path / "big").write_bytes(data)
    dummies = {name: value for name, value in placeholders(yett, gateway).items()
               if name.startswith("AWS_") and "CA_" not in name}
    done = gateway.client([need("aws"), "--endpoint-url", "https://aws.test", "s3", "cp", "--quiet",
                           "big", "s3://bucket/a b+c"],
                          env={**dummies, "AWS_EC2_METADATA_DISABLED": "true"})
    assert done.returncode == 0, done.stderr
    assume, *uploads = front.signatures
    assert len(front.signatures) == len(front.origin.requests) > 13
    form = urllib.parse.parse_qs(assume.request.body.decode())
    assert json.loads(form["Policy"][0]) == session_policy
    assert {signature.key_id for signature in uploads} == set(front.tokens)
    stored = gateway.get("https://aws.test/bucket/a%20b%2Bc")
    assert hashlib.sha256(stored.body).digest() == hashlib.sha256(data).digest()


def test_the_aws_cli_gets_a_gzip_encoded_object_intact(moto, front, serve, tmp_path):
    inject = {"sigv4": {"secret": "key"}, "headers": {"X-Team": "ci"}}
    gateway = serve(policy_for({"aws_keys": KEYS}, inject, "https://aws.test/coded/**"), env=ENV)
    data = gzip.compress(random.Random(2).randbytes(100_000).hex().encode())
    checksum = base64.b64encode(hashlib.sha256(data).digest()).decode()
    ask_moto(moto, "s3", "PUT", "/coded")
    ask_moto(moto, "s3", "PUT", "/coded/log", data,
             {"Content-Encoding": "gzip", "Content-Type": "text/plain",
              "x-amz-sdk-checksum-algorithm": "SHA256", "x-amz-checksum-sha256": checksum})
    done = gateway.client([need("aws"), "--endpoint-url", "https://aws.test", "s3api", "get-object",
                           "--bucket", "coded", "--key", "log", "--checksum-mode", "ENABLED",
                           "got"],
                          env={"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy",
                               "AWS_DEFAULT_REGION": "us-east-1",
                               "AWS_EC2_METADATA_DISABLED": "true"})
    assert done.returncode == 0, done.stderr
    said = json.loads(done.stdout)
    assert (said["ContentEncoding"], said["ContentLength"], said["ChecksumSHA256"]) == (
        "gzip", len(data), checksum)
    assert (tmp_path / "got").read_bytes() == data


@pytest.fixture
def signing(origin, serve):
    """A gateway that signs for an origin, which answers 200 only to a valid signature."""
    def check(request):
        signed = "authorization" in request.headers
        return Reply(200 if signed and Signature(request, {KEY_ID: KEY}).is_valid() else 401)
    api = origin(["aws.test", "mine.s3.aws.test"], check)
    inject = {"sigv4": {"secret": "key", "region": "us-east-1", "service": ["s3", "lambda"]}}
    policy = policy_for({"aws_keys": KEYS}, inject, "https://aws.test/mine/**")
    policy["allow"].append({"url": "https://mine.s3.aws.test/**", "inject": inject})
    return api, serve(policy, env=ENV)


def test_each_whole_payload_mode_is_signed(signing):
    api, gateway = signing
    body = b"the body"
    for service, mode in [("lambda", None), ("s3", None), ("s3", sha256(body)),
                          ("s3", "UNSIGNED-PAYLOAD"), ("s3", "STREAMING-UNSIGNED-PAYLOAD-TRAILER")]:
        headers = {**dummy_signature(service), "X-Own": "a   b", "X-Amz-Meta-A": "1",
                   "X-Amz-Security-Token": "dummy",
                   **({"x-amz-content-sha256": mode} if mode else {})}
        response = gateway.request("PUT", "https://aws.test/mine/a%20b?z=1+2&a-b=%7e&a&a=0",
                                   headers, iter([body[:3], body[3:]]))
        seen = api.requests[-1]
        assert (response.status, seen.body) == (200, body), (service, mode)
        assert "x-own" in seen.headers["authorization"]
        assert "x-amz-security-token" not in seen.headers


@pytest.mark.parametrize("trailer", [None, b"x-amz-checksum-crc32:AAAAAA=="])
def test_signed_chunks_are_each_signed_anew(signing, trailer):
    api, gateway = signing
    chunks = [b"a" * 65536, b"b" * (1 << 20), b"c"]
    mode = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD" + ("-TRAILER" if trailer else "")
    headers = {**dummy_signature("s3"), "x-amz-content-sha256": mode}
    url = "https://aws.test/mine/x"
    assert gateway.request("PUT", url, headers, signed_chunks(chunks, trailer)).status == 200
    seen = api.requests[0]
    assert seen.body == Signature(seen, {KEY_ID: KEY}).chunked_body(chunks, trailer)
    too_large = gateway.request("PUT", url, headers, b"100001;chunk-signature=%s\r\n" % (b"0" * 64))
    assert too_large.status == 400 and "over 1 MiB" in too_large.text


def test_what_cannot_be_signed_is_refused_by_name(signing):
    api, gateway = signing
    s3 = dummy_signature("s3")
    for headers, named in [
            *(({**s3, "x-amz-content-sha256": mode}, mode) for mode in (
                "STREAMING-AWS4-HMAC-SHA256-EVENTS", "STREAMING-AWS4-ECDSA-P256-SHA256-PAYLOAD")),
            (dummy_signature("s3", algorithm="AWS4-ECDSA-P256-SHA256"), "AWS4-ECDSA-P256-SHA256"),
            (dummy_signature("iam"), "service iam"),
            (dummy_signature("s3", "eu-west-1"), "region eu-west-1"),
            ({}, "no region and service")]:
        response = gateway.get("https://aws.test/mine/x", headers)
        assert (response.status, response.json()["error"]) == (403, "signing_refused")
        assert named in response.json()["reason"]
    assert not api.requests


def test_a_copy_may_read_only_what_the_rules_allow(signing):
    _, gateway = signing
    for url in ("https://aws.test/mine/new", "https://mine.s3.aws.test/new"):
        for source, status in [("/mine/a%20b?versionId=1", 200), ("mine%2Fa", 200),
                               ("/theirs/a", 403), ("arn:aws:s3:::mine/a", 403)]:
            headers = {**dummy_signature("s3"), "x-amz-copy-source": source}
            assert gateway.request("PUT", url, headers).status == status, (url, source)


def test_a_presigned_url_is_sent_as_it_is(signing):
    api, gateway = signing
    gateway.get("https://aws.test/mine/x?X-Amz-Signature=ab&z=a+b")
    assert api.requests[0].target == "/mine/x?X-Amz-Signature=ab&z=a+b"
    assert "authorization" not in api.requests[0].headers


def test_a_presigned_url_gets_its_object_as_it_is_stored(origin, serve):
    data = gzip.compress(b"text")
    origin("aws.test", lambda _: Reply(200, data, {"Content-Encoding": "gzip"}))
    gateway = serve(policy_for({"aws_keys": KEYS}, {"sigv4": "key"}, "aws.test"), env=ENV)
    assert gateway.get("https://aws.test/x?X-Amz-Signature=ab").body == data


def test_looking_presigned_does_not_carry_another_signature_through(signing):
    api, gateway = signing
    gateway.get("https://aws.test/mine/x?x-amz-signature", dummy_signature("s3"))
    assert f"Credential={KEY_ID}/" in api.requests[0].headers["authorization"]
