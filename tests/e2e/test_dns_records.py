"""localhost, and the SRV, TXT and MX lookups that a rule can permit. unbound holds the records."""
import pytest

from harness import need
from harness.process import free_port

RULE = "tcp://*.db.test:27017"
UNBOUND = """server:
    interface: 127.0.0.1@{port}
    username: ""
    chroot: ""
    pidfile: ""
    logfile: {log}
    use-syslog: no
    log-queries: yes
    module-config: "iterator"
    local-zone: "." refuse
    local-zone: "test." static
"""


@pytest.fixture
def upstream(spawn, tmp_path):
    port, log = free_port(), tmp_path / "queries"
    records = ["_mongodb._tcp.c0.db.test SRV 0 0 27017 n1.db.test",
               "_mongodb._tcp.c0.db.test SRV 0 0 27017 n2.db.test",
               'c0.db.test TXT "replicaSet=rs0"', 'x.db.test TXT "denied"',
               "c0.db.test MX 1 mail.db.test",
               *(f'long.db.test TXT "{i:0200}"' for i in range(8)),
               *(f'huge.db.test TXT "{i:0200}"' for i in range(30))]
    config = tmp_path / "unbound.conf"
    config.write_text(UNBOUND.format(port=port, log=log) +
                      "".join(f"    local-data: '{record}'\n" for record in records))
    server = spawn([need("unbound"), "-d", "-c", config], port=port)
    server.settings, server.log = {"upstream": {"resolvers": [f"127.0.0.1:{port}"]}}, log
    return server


@pytest.fixture
def start(serve, upstream):
    def started(*allow):
        return serve({"allow": list(allow), "deny": ["x.db.test"], "gateway": upstream.settings},
                     listen=["dns"])
    return started


@pytest.mark.parametrize("rule", ["a.test", "https://**"])
def test_localhost_is_loopback_whatever_the_rules(start, rule):
    gateway = start(rule, "named.localhost")
    for name in ("localhost", "App.LocalHost."):
        assert gateway.dig(name, "A").records == ["127.0.0.1"]
        assert gateway.dig(name, "AAAA").records == ["::1"]
        assert gateway.dig(name, "MX")[:2] == ("NOERROR", [])
    assert gateway.dig("-x", "127.0.0.1").records == ["localhost."]


def test_a_name_beneath_localhost_that_a_rule_spells_out_is_captured(start):
    assert start("named.localhost").dig("named.localhost").records[0].startswith("198.1")


def test_another_tools_name_for_the_host_gets_a_hint(start):
    gateway = start("a.test")
    assert gateway.dig("host.docker.internal").status == "NXDOMAIN"
    assert gateway.audit.wait(type="dns")["hint"].endswith("--allow http://host.internal:PORT")


@pytest.mark.parametrize("transport", ["+notcp", "+tcp", "+noedns"])
def test_listed_types_are_answered_and_no_other_query_leaves(start, upstream, transport):
    gateway = start({"url": RULE, "dns": ["SRV", "txt"]}, "other.test")
    found = gateway.dig(transport, "_mongodb._tcp.C0.db.test", "SRV").text
    assert "27017 n1.db.test." in found.lower() and "27017 n2.db.test." in found.lower()
    assert gateway.dig(transport, "c0.db.test", "TXT").records == ['"replicaSet=rs0"']
    assert gateway.dig(transport, "absent.db.test", "TXT").status == "NXDOMAIN"
    long = gateway.dig(transport, "long.db.test", "TXT")
    assert len(long.records) == 8 and "(TCP)" in long.text
    assert gateway.dig(transport, "huge.db.test", "TXT").status == "SERVFAIL"
    assert gateway.audit.wait(qtype="SRV", verdict="allow")["rule"] == RULE

    for name, qtype in [("c0.db.test", "MX"), ("x.db.test", "TXT"), ("_a._tcp.x.db.test", "SRV"),
                        ("other.test", "TXT"), ("_a._b._c.c0.db.test", "SRV"),
                        ("data.c0.db.test", "TXT")]:
        assert gateway.dig(transport, name, qtype).records == []
        assert gateway.audit.wait(name=name, qtype=qtype)["verdict"] == "deny"
        assert f" {name}. {qtype} IN" not in upstream.log.read_text()
    assert " c0.db.test. TXT IN" in upstream.log.read_text()


def test_a_resolver_that_is_down_gives_servfail(start, upstream):
    gateway = start({"url": RULE, "dns": "TXT"})
    upstream.stop()
    assert gateway.dig("c0.db.test", "TXT").status == "SERVFAIL"


def test_a_run_names_the_rule_that_would_permit_a_lookup(run):
    done = run(f"{need('dig')} +short _mongodb._tcp.c0.db.test SRV c0.db.test TXT", "--allow", RULE)
    assert done.stdout == ""
    for qtype in ("SRV", "TXT"):
        assert f"add `dns: [{qtype}]` to the rule '{RULE}'" in done.stderr
