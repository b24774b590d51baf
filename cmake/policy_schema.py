"""Usage: policy_schema.py >docs/policy.schema.json

Prints the JSON Schema of a policy. It describes keys and the shapes of their values; `yett check`
also judges what they mean. tests/e2e/test_docs_schema.py compares the two, and builds its policies
from each mapping's `examples`.
"""
import json
from typing import Any

Schema = dict[str, Any]
DEFINITIONS: dict[str, Schema] = {}


def define(name: str, schema: Schema) -> Schema:
    DEFINITIONS[name] = schema
    return {"$ref": f"#/definitions/{name}"}


def either(*forms: Schema) -> Schema:
    return {"anyOf": list(forms)}


def choice(*words: str) -> Schema:
    return {"enum": [*words, None]}


def list_of(item: Schema) -> Schema:
    """In a policy, one value stands for a list of one."""
    return either(item, {"type": "array", "items": item})


def names_to(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def mapping(example: Schema | None = None, /, **keys: Schema) -> Schema:
    """`example` is the least that yett accepts here. An empty value stands for an absent one."""
    schema = {"type": ["object", "null"], "properties": keys, "additionalProperties": False}
    return {**schema, "examples": [example]} if example else schema


def needing(key: str, schema: Schema) -> Schema:
    return {**schema, "required": [key]}


def about(description: str, schema: Schema) -> Schema:
    return {"description": description, "allOf": [schema]}


def scalar(name: str, description: str) -> Schema:
    return define(name, {"description": description, "type": ["string", "number", "null"]})


TEXT = define("text", {"type": ["string", "number", "boolean", "null"]})
TEXTS = define("texts", list_of(TEXT))
WORDS = define("words", {"type": ["array", "null"], "items": TEXT})
BOOLEAN = define("boolean", {"enum": [True, False, "yes", "no", "on", "off", None]})
NUMBER = scalar("number", "A number")
DURATION = scalar("duration", "Such as 250ms, 300s, 5m, 1h30m or 1d. A bare number is seconds")
SIZE = scalar("size", "Such as 512MiB. Units are powers of 1,024, and a bare number is bytes")
RATE = scalar("rate", "Such as 10/s, 60/min or 100/5m")
ANYTHING: Schema = {}
ON_ERROR = choice("deny", "allow")

# Secrets and their backends
SOURCE = {"$ref": "#/definitions/source"}
INPUT = define("input", either(TEXT, SOURCE))
FROM_ENV = {"env": "KEY"}
HANDED_IN = either(TEXT, names_to(TEXT))
SOURCE_KEYS = dict(
    key=TEXT, refresh=DURATION, ttl=DURATION, timeout=DURATION,
    placeholder=define("placeholder", either(TEXTS, mapping(FROM_ENV, env=TEXTS, prefix=TEXT))),
    hand_in=define("hand_in", mapping(FROM_ENV, env=HANDED_IN, file=HANDED_IN, policies=TEXTS)))
RENEW = define("renew", mapping(
    {"token_url": "https://auth.example.com/token", "client_id": "id", "refresh_token": "refresh"},
    token_url=TEXT, client_id=TEXT, refresh_token=TEXT, expires_at=TEXT, id_token=TEXT,
    renewed_at=TEXT, lock=TEXT))


def source_forms(kinds: str, example: Schema, /, **settings: Schema) -> list[Schema]:
    """{KIND: SUBJECT, SETTING: ...} and {KIND: {SETTING: ...}}. The first setting is the subject,
    and `kinds` has each spelling of the kind."""
    subject, settings = next(iter(settings)), {**settings, **SOURCE_KEYS}
    nested = define(f"{kinds.split()[0]}_settings", mapping(example, **settings))
    rest = {key: value for key, value in example.items() if key != subject}
    return [needing(kind, mapping({kind: example[subject], **rest},
                                  **{kind: either(settings[subject], nested)}, **settings))
            for kind in kinds.split()]


define("source", either(
    {"type": "null"},
    *source_forms("vault_lease vault_dynamic", {"path": "database/creds/app"}, path=TEXT,
                  namespace=TEXT, data=ANYTHING),
    *source_forms("env", {"name": "KEY"}, name=TEXT),
    *source_forms("file", {"path": "api.key"}, path=TEXT, renew=RENEW),
    *source_forms("command", {"args": ["pass", "api"]}, args=TEXTS),
    *source_forms("vault openbao", {"path": "secret/api"}, path=TEXT, mount=TEXT, version=NUMBER,
                  revision=NUMBER, namespace=TEXT, dynamic=BOOLEAN, data=ANYTHING),
    *source_forms("aws_secret", {"name": "api", "region": "eu-west-1"}, name=TEXT, stage=TEXT,
                  version_id=TEXT, region=TEXT, endpoint=TEXT),
    *source_forms("gcp_secret", {"name": "api", "project": "acme"}, name=TEXT, project=TEXT,
                  version=TEXT, endpoint=TEXT),
    *source_forms("aws_keys", {"access_key_id": "id", "secret_access_key": FROM_ENV},
                  access_key_id=INPUT, secret_access_key=INPUT, session_token=INPUT),
    *source_forms("oauth2 oauth", {"token_url": "https://auth.example.com/token", "client_id": "id",
                                   "client_secret": FROM_ENV},
                  token_url=TEXT, client_id=INPUT, client_secret=INPUT, scope=TEXTS, audience=TEXT,
                  params=names_to(TEXT), auth=choice("basic", "body"), revoke_url=TEXT),
    *source_forms("github_app", {"app_id": 1, "private_key": FROM_ENV, "installation_id": 1},
                  app_id=INPUT, private_key=INPUT, installation_id=NUMBER, owner=TEXT,
                  repositories=TEXTS, permissions=names_to(TEXT), endpoint=TEXT),
    *source_forms("sts aws_sts assume_role",
                  {"role_arn": "arn:aws:iam::123456789012:role/agent", "region": "eu-west-1"},
                  role_arn=TEXT, policy=ANYTHING, duration=DURATION, external_id=TEXT,
                  session_name=TEXT, region=TEXT, endpoint=TEXT)))

INSTANCE_ROLE = either(BOOLEAN, mapping(endpoint=TEXT))
VAULT = define("vault", mapping(
    {"address": "https://vault.example.com"}, address=TEXT, namespace=TEXT, timeout=DURATION,
    token=INPUT,
    approle=mapping({"role_id": "id", "secret_id": FROM_ENV},
                    role_id=INPUT, secret_id=INPUT, mount=TEXT),
    kubernetes=mapping({"role": "yett"}, role=TEXT, token=INPUT, token_file=TEXT, mount=TEXT)))
BACKENDS = mapping(
    vault=VAULT, openbao=VAULT,
    aws=mapping(
        region=TEXT, endpoint=TEXT, secrets_endpoint=TEXT, sts_endpoint=TEXT, access_key_id=INPUT,
        secret_access_key=INPUT, session_token=INPUT, profile=TEXT, instance_role=INSTANCE_ROLE,
        web_identity=mapping(
            {"role_arn": "arn:aws:iam::123456789012:role/yett", "token_file": "token"},
            role_arn=TEXT, token=INPUT, token_file=TEXT)),
    gcp=mapping(
        project=TEXT, endpoint=TEXT, token_url=TEXT, credentials=INPUT, key_file=TEXT,
        instance_role=INSTANCE_ROLE,
        web_identity=mapping({"audience": "audience", "token_file": "token"}, audience=TEXT,
                             token=INPUT, token_file=TEXT, impersonation_url=TEXT)))

# Rules
FOREIGN_KEYS = choice("allow", "deny", "refuse")
INJECT = define("inject", mapping(
    {"swap": "key"}, headers=names_to(TEXT), query=names_to(TEXT),
    basic=either(TEXT, mapping({"user": "user", "password": "value"}, user=TEXT, password=TEXT)),
    sigv4=either(TEXT, mapping(secret=TEXT, access_key_id=TEXT, secret_access_key=TEXT,
                               session_token=TEXT, region=TEXTS, service=TEXTS)),
    swap=TEXTS, swap_in=list_of(choice("headers", "query", "path")), swap_headers=TEXTS,
    foreign_keys=FOREIGN_KEYS, or_bearer=TEXT, scrub=BOOLEAN))
CONDITIONS = dict(query=about("Parameters that the request must have", names_to(TEXTS)),
                  headers=about("Headers that the request must have", names_to(TEXTS)))
SETTINGS = {key: define(f"rule_{key}", about(*entry)) for key, entry in dict(
    addresses=("Private ranges that the host may resolve into", TEXTS),
    dns=("Record types that may be looked up: SRV, TXT, MX", TEXTS),
    inject=("The credential to send", INJECT),
    plaintext=("Permits inject on an http:// rule", BOOLEAN),
    websocket=("Lets a WebSocket through a rule that reads bodies", BOOLEAN),
    rate=("How often one sandbox may use this rule", RATE),
    meter=("The provider whose token usage is counted",
           either(TEXT, mapping({"provider": "openai"}, provider=TEXT, prompts=BOOLEAN))),
    models=("The models that may be asked for", TEXTS),
    git=("read, or the refs that may be pushed and deleted",
         either(TEXT, mapping({"push": "refs/heads/a"}, push=TEXTS, delete=TEXTS))),
    mcp=("The MCP tools that may be called", mapping({"tools": "search"}, tools=TEXTS)),
    block=("Patterns that a request must not hold",
           list_of(either(TEXT, mapping({"pattern": "word"}, name=TEXT, pattern=TEXT)))),
    graphql=("The GraphQL operations that may run", mapping(
        {"operations": "query"}, operations=TEXTS, mutations=TEXTS)),
    json=("JSON Pointers, and the values that the body may have there", names_to(TEXTS))).items()}
URL = about("[METHODS] [SCHEME://]HOST[:PORT][/PATH], or a preset", TEXT)
A_URL, A_PRESET = {"url": "https://example.com/a/b"}, {"preset": "pypi"}


def rules(name: str, *forms: Schema) -> Schema:
    """A list of rules may hold lists."""
    return define(name, either(URL, *forms,
                               {"type": "array", "items": {"$ref": f"#/definitions/{name}"}}))


ALLOW = rules(
    "allow", needing("url", mapping(A_URL, url=URL, methods=TEXTS, **CONDITIONS, **SETTINGS)),
    needing("preset", mapping(
        {"preset": "openai", "secret": "key"}, preset=TEXT, secret=TEXT, write=BOOLEAN,
        registry=TEXTS, foreign_keys=FOREIGN_KEYS, **CONDITIONS, **SETTINGS,
        min_age=either(DURATION, mapping({"age": "7d"}, age=DURATION, **{"except": TEXTS})))))
DENY = rules("deny", needing("url", mapping(A_URL, url=URL, methods=TEXTS, **CONDITIONS)),
             needing("preset", mapping(A_PRESET, preset=TEXT, registry=TEXTS)))
RULESET = dict(
    allow=about("What a sandbox may reach. All else is refused", ALLOW),
    deny=about("What is refused, whatever allows it", DENY),
    ask=about("What waits for approval", DENY),
    routes=about("URLs that stand for others", define("routes", list_of(mapping(
        {"from": "http://a.internal", "to": "https://example.com"}, **{"from": TEXT}, to=TEXT)))),
    budget=about("What one sandbox may spend", define("budget", mapping(
        {"requests": 1}, requests=NUMBER, upload=SIZE, tokens=NUMBER, usd=NUMBER, per=DURATION))))

# The gateway
AN_ADDRESS = {"address": "127.0.0.1:3128"}
PLAIN_LISTENERS = define("listeners", list_of(either(TEXT, mapping(AN_ADDRESS, address=TEXT))))
GATEWAY = mapping(
    listen=mapping(
        proxy=list_of(either(TEXT, mapping(AN_ADDRESS, address=TEXT, cert=TEXT, key=TEXT,
                                           client_ca=TEXT))),
        transparent=PLAIN_LISTENERS, dns=PLAIN_LISTENERS, admin=PLAIN_LISTENERS,
        control=either(TEXT, mapping({"path": "yett.sock"}, path=TEXT, users=TEXTS, groups=TEXTS))),
    identity=mapping(
        tokens=mapping({"keys": FROM_ENV}, keys=list_of(SOURCE)),
        certificates=list_of(mapping({"name": "job"}, name=TEXT, policy=TEXT, idle=DURATION)),
        sources=list_of(mapping({"range": "10.0.0.0/8"}, range=TEXT, policy=TEXT, idle=DURATION))),
    store=either(TEXT, mapping({"url": "redis://store"}, url=TEXT, user=TEXT, password=SOURCE,
                               prefix=TEXT, on_error=ON_ERROR)),
    state_dir=TEXT, workers=NUMBER,
    timeouts=mapping(connect=DURATION, head=DURATION, idle=DURATION, drain=DURATION),
    limits=mapping(connections=NUMBER, streams=NUMBER),
    ca=mapping(cert=TEXT, key=TEXT, also_trust=TEXTS),
    audit=either(TEXT, mapping(file=TEXT, on_error=ON_ERROR, key=TEXT, sync=DURATION)),
    telemetry=mapping({"otlp": "http://127.0.0.1:4318"}, otlp=TEXT, headers=names_to(SOURCE)),
    microvm=mapping(kernel=TEXT, accel=choice("auto", "kvm", "tcg")),
    approvals=mapping(timeout=DURATION, webhook=TEXT, key=SOURCE),
    dns=either(choice("synthetic", "fixed", "real"),
               mapping(mode=choice("synthetic", "fixed", "real"), range=TEXT, address=TEXTS)),
    upstream=mapping(
        ca_files=TEXTS, resolvers=TEXTS, hosts=names_to(TEXTS), addresses=TEXTS,
        proxy=either(TEXT, mapping({"url": "http://proxy.example.com:8080"}, url=TEXT, user=TEXT,
                                   password=SOURCE, bypass=TEXTS)),
        client_certificates=list_of(mapping(
            {"host": "example.com", "cert": "client.crt", "key": "client.key"},
            host=TEXT, cert=TEXT, key=TEXT))))

# Sandboxes and the API
SANDBOX_KEYS = dict(
    workspace=TEXT, home=TEXT, ro=TEXTS, rw=TEXTS, hide=TEXTS, program=TEXTS, device=TEXTS,
    env=list_of(either(TEXT, names_to(TEXT))), image=TEXT, user=TEXT, memory=SIZE, cpus=NUMBER,
    cpu_time=DURATION, pids=NUMBER, disk=SIZE, io=SIZE, bandwidth=SIZE, timeout=DURATION,
    profile=choice("default", "strict"), runtime=choice("native", "gvisor", "microvm"),
    trace=BOOLEAN, ptrace=BOOLEAN, nested=BOOLEAN, no_toolchains=BOOLEAN, writable_git=BOOLEAN,
    rm=BOOLEAN, ask=BOOLEAN)
API = mapping(
    listen=either(TEXT, mapping(AN_ADDRESS, address=TEXT, cert=TEXT, key=TEXT)),
    domain=TEXT, sandboxes=NUMBER, admin=TEXT,
    fleet=mapping({"listen": "127.0.0.1:3001", "keys": [FROM_ENV], "registry": "example.com/yett"},
                  listen=TEXT, keys=list_of(SOURCE), registry=TEXT, login=TEXT, lease=DURATION,
                  drain=DURATION),
    keys=list_of(mapping({"key": FROM_ENV}, key=mapping(FROM_ENV, file=TEXT, env=TEXT), name=TEXT,
                         policy=TEXT, sandboxes=NUMBER, templates=NUMBER)))

POLICY = needing("version", mapping(
    {"version": 1}, version={"enum": [1, "1"]}, **RULESET,
    policies=about("Named policies. A sandbox's identity picks one", names_to(mapping(**RULESET))),
    prices=about("Dollars for a million tokens, by model", names_to(mapping(
        {"input": 1}, input=NUMBER, output=NUMBER, cached=NUMBER, cache_write=NUMBER,
        cache_write_1h=NUMBER))),
    secrets=about("Where each credential comes from", names_to(SOURCE)),
    backends=about("Logins for Vault, AWS and Google Cloud", BACKENDS),
    gateway=about("Listeners, identity, timeouts, the CA and the way out", GATEWAY),
    sandbox=about("The options of yett run",
                  mapping(**SANDBOX_KEYS, id=TEXT, out=TEXT, publish=TEXTS)),
    api=about("The listener and the keys of yett api", API),
    templates=about("The kinds of sandbox that yett api gives out", names_to(
        mapping(**SANDBOX_KEYS, pool=NUMBER, start=WORDS, ready=WORDS)))))


def as_text(value: Any, indent: str = "") -> str:
    """JSON in which a value that fits stays on one line."""
    line, inner = json.dumps(value), indent + " "
    if len(indent + line) <= 100 or not isinstance(value, (dict, list)):
        return line
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + as_text(item, inner) for item in value) + "]"
    return "{\n" + ",\n".join(f'{inner}"{key}": {as_text(item, inner)}'
                              for key, item in value.items()) + "}"


if __name__ == "__main__":
    print(as_text({"$schema": "http://json-schema.org/draft-07/schema#", "title": "A yett policy",
                   **POLICY, "type": "object", "patternProperties": {"^x-": ANYTHING},
                   "definitions": DEFINITIONS}))
