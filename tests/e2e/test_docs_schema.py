"""docs/policy.schema.json agrees with `yett check`, and the reference has each of its keys.

After a change to the policy's keys, edit cmake/policy_schema.py, and write the schema again.
"""
import json
import re
import subprocess
import sys

import pytest
import yaml

from harness import REPOSITORY
from harness.manual import code_words, policies
from harness.process import need_module

TEXT = (REPOSITORY / "docs/policy.schema.json").read_text()
SCHEMA = json.loads(TEXT)
VALIDATOR = need_module("jsonschema").Draft7Validator(SCHEMA)
UNKNOWN = "qqqqqqqqqqqqqqqqqqqqqqqq"
# What the schema's examples refer to.
BASE = {"backends": {"vault": {"address": "https://vault.example.com"}},
        "secrets": {"key": {"env": "KEY", "placeholder": "KEY"}}}
RULE_PAGES = ["policy", "secrets", "govern", "content"]
PAGES = {"sandbox": ["sandbox"], "templates": ["sandbox", "api", "templates"],
         "api": ["api", "fleet"], "secrets": ["secrets"], "backends": ["secrets"],
         "budget": ["govern"], "prices": ["govern"], "gateway": ["policy"]}


def walk(schema, path, wrap, seen):
    """Yields each part of the schema, its path, and a function that makes a policy which has a
    given value there. A definition is visited once."""
    if "$ref" in schema:
        name = schema["$ref"].split("/")[-1]
        if name not in seen:
            seen.add(name)
            yield from walk(SCHEMA["definitions"][name], path, wrap, seen)
        return
    yield schema, path, wrap
    for form in schema.get("anyOf", []) + schema.get("allOf", []):
        yield from walk(form, path, wrap, seen)
    if isinstance(schema.get("additionalProperties"), dict):
        yield from walk(schema["additionalProperties"], [*path, "NAME"],
                        lambda value: wrap({"name": value}), seen)
    # `secrets` comes first, since only a source that is named there may have every key.
    for key, part in sorted(schema.get("properties", {}).items(), key=lambda p: p[0] != "secrets"):
        yield from walk(part, [*path, key],
                        lambda value, key=key: wrap(example_with(schema, key, value)), seen)


def example(schema):
    return schema.get("examples", [{}])[0]


def example_with(schema, key, value):
    """A secret's settings go beside its kind or beneath it, and yett refuses them in both."""
    is_beneath = key in schema.get("required", []) and isinstance(value, dict)
    return {key: value} if is_beneath else {**example(schema), key: value}


PARTS = list(walk(SCHEMA, [], lambda policy: {**BASE, **policy}, set()))
MAPPINGS = [part for part in PARTS if "properties" in part[0]]


@pytest.fixture
def check(yett, tmp_path):
    def complaint(policy):
        """Empty if yett accepts the policy."""
        (tmp_path / "policy.json").write_text(json.dumps(policy))
        done = yett("check", "policy.json")
        assert done.returncode in (0, 2), done.stderr
        return done.stderr if done.returncode else ""
    return complaint


def choices(complaint):
    """The words that yett lists when it meets an unknown one."""
    listed = re.search(rf"'{UNKNOWN[:4]}.*: ([\w, ]+)$", complaint, re.MULTILINE)
    assert listed, complaint
    return set(listed[1].split(", "))


def test_the_schema_is_valid_and_is_what_its_script_prints():
    VALIDATOR.check_schema(SCHEMA)
    script = REPOSITORY / "cmake/policy_schema.py"
    assert subprocess.check_output([sys.executable, script], text=True) == TEXT


def test_each_mapping_has_the_keys_that_yett_takes(check):
    # yett lists these among its choices, and then refuses them with a message of their own.
    refused = {"allow": {"preset", "min_age"}, "deny": {"preset"},
               "templates": {"id", "out", "publish"}}
    # yett takes these, and leaves them out of its list.
    unlisted = {"templates": {"pool", "start", "ready"}, "backends": {"openbao"}}
    differences = []
    for schema, path, wrap in MAPPINGS:
        policy = wrap({**example(schema), UNKNOWN: 1})
        assert not VALIDATOR.is_valid(policy), policy
        ours, theirs = set(schema["properties"]), choices(check(policy))
        section = path[0] if path else ""
        missing = theirs - ours - refused.get(section, set())
        extra = ours - theirs - unlisted.get(section, set()) - set(example(schema))
        if missing or extra:
            differences.append(f"{'.'.join(path)}: add {missing}, remove {extra}")
    assert len(MAPPINGS) > 70 and not differences, "\n".join(differences)


def test_the_kinds_of_secret_are_those_of_yett(check):
    kinds = {key for form in SCHEMA["definitions"]["source"]["anyOf"]
             for key in form.get("required", [])}
    assert kinds == choices(check({"version": 1, "secrets": {"name": {UNKNOWN: 1}}}))


def test_each_choice_has_the_words_that_yett_takes(check):
    enums = [(set(schema["enum"]) - {None}, path, wrap) for schema, path, wrap in PARTS
             if "enum" in schema and isinstance(schema["enum"][0], str)]
    assert len(enums) > 5
    for words, path, wrap in enums:
        assert not VALIDATOR.is_valid(wrap(UNKNOWN))
        assert words == choices(check(wrap(UNKNOWN))), path


def test_the_schema_refuses_no_shape_of_value_that_yett_takes(yett, tmp_path):
    """An editor must not mark a policy that works."""
    keys = {(key, json.dumps(part)): (schema, wrap) for schema, _, wrap in MAPPINGS
            for key, part in schema["properties"].items()}
    tried = [wrap(example_with(schema, key, shape)) for (key, _), (schema, wrap) in keys.items()
             for shape in ("word", ["word"], {"word": "word"})]
    # yett reads these two only if a secret or a login uses them.
    unread = r'"gcp": \{"project"|"aws": \{"session_token"'
    refused = {f"{number}.json": policy for number, policy in enumerate(tried)
               if not VALIDATOR.is_valid(policy) and not re.search(unread, json.dumps(policy))}
    for name, policy in {**refused, "good.json": {"version": 1}}.items():
        (tmp_path / name).write_text(json.dumps(policy))
    taken = re.findall(r"^(\S+): ok", yett("check", *refused, "good.json").stdout, re.MULTILINE)
    assert len(refused) > 300 and taken == ["good.json"], str([*map(refused.get, taken)])


def test_the_schema_takes_every_policy_in_the_manual():
    found = list(policies())
    assert len(found) > 40
    assert [where for where, text in found if not VALIDATOR.is_valid(yaml.safe_load(text))] == []


def test_the_reference_has_every_key():
    absent = set()
    for schema, path, _ in MAPPINGS:
        pages = PAGES.get(path[0], RULE_PAGES) if path else ["policy"]
        absent |= {f"{key} in {pages}" for key in set(schema["properties"]) - code_words(*pages)}
    assert not absent, "\n".join(sorted(absent))
