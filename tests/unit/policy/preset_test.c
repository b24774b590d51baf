#include "verdicts.h"

#include "base/file.h"
#include "policy/preset.h"
#include "policy/spec/govern.h"
#include "policy/spec/inject.h"
#include "policy/spec/sandbox.h"

#include <ftw.h>
#include <unistd.h>

#define SECRETS "\nsecrets: {k: {env: K}}"

static void presets_are_read_only_unless_asked(UNUSED void **state)
{
    EXPECT("allow: [PyPI, crates, go, github, huggingface, openai, anthropic, gemini, dockerhub]",
           {"https://registry-1.docker.io/v2/library/python/manifests/3", "allow"},
           {"https://auth.docker.io/token?scope=repository:library/python:pull", "allow"},
           {"POST https://registry-1.docker.io/v2/me/image/blobs/uploads/", "not_allowed"},
           {"https://pypi.org/simple/x/", "allow"}, {"POST https://pypi.org/", "not_allowed"},
           {"https://files.pythonhosted.org/packages/x.whl", "allow"},
           {"POST https://upload.pypi.org/legacy/", "not_allowed"},
           {"https://index.crates.io/se/rd/serde", "allow"},
           {"PUT https://crates.io/api/v1/crates/new", "not_allowed"},
           {"https://storage.googleapis.com/proxy-golang-org-prod/x.zip", "allow"},
           {"https://storage.googleapis.com/other/x", "not_allowed"},
           {"POST https://github.com/o/r.git/git-upload-pack", "allow"},
           {"POST https://github.com/o/r.git/git-receive-pack", "not_allowed"},
           {"POST https://api.github.com/gists", "not_allowed"},
           {"https://us.aws.cdn.hf.co/x", "allow"},
           {"POST https://huggingface.co/datasets/o/r.git/git-upload-pack", "allow"},
           {"POST https://huggingface.co/api/models/o/r/paths-info/main", "allow"},
           {"POST https://huggingface.co/api/models/o/r/branch/git-upload-pack", "not_allowed"},
           {"POST https://huggingface.co/api/models/o/r/branch/paths-info/x", "not_allowed"},
           {"POST https://cas-server.xethub.hf.co/xorb", "not_allowed"},
           {"POST https://api.openai.com/v1/responses", "allow"},
           {"POST https://api.openai.com/v1/files", "not_allowed"},
           {"POST https://api.anthropic.com/v1/messages?beta=true", "allow"},
           {"POST https://generativelanguage.googleapis.com/v1beta/models/m:generateContent",
            "allow"});
    EXPECT("allow: [{preset: pypi, write: true}, {preset: github, git: {push: refs/heads/a}}]",
           {"POST https://upload.pypi.org/legacy/", "allow"},
           {"POST https://github.com/o/r.git/git-receive-pack", "allow"},
           {"POST https://api.github.com/gists", "not_allowed"});
    EXPECT("allow: 'https://**'\ndeny: pypi", {"POST https://pypi.org/", "denied"},
           {"https://upload.pypi.org/legacy/", "denied"});
}

static void presets_cover_what_their_clients_request(UNUSED void **state)
{
    EXPECT(
        "allow: [go, github, huggingface, anthropic, gemini]",
        {"https://patch-diff.githubusercontent.com/raw/o/r/pull/1.diff", "allow"},
        {"https://gist.githubusercontent.com/o/1/raw/f", "allow"},
        {"https://media.githubusercontent.com/media/o/r/main/f", "allow"},
        {"POST https://gist.github.com/", "not_allowed"},
        {"https://vuln.go.dev/index/db.json.gz", "allow"}, {"https://hf.co/o/r", "allow"},
        {"HEAD https://api.anthropic.com/api/hello", "allow"},
        {"https://api.anthropic.com/api/web/domain_info?domain=a.test", "allow"},
        {"https://platform.claude.com/v1/oauth/hello", "allow"},
        {"POST https://platform.claude.com/v1/oauth/token", "not_allowed"},
        {"POST https://api.anthropic.com/api/event_logging/v2/batch", "not_allowed"},
        {"POST https://generativelanguage.googleapis.com/v1beta/interactions", "allow"},
        {"POST https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "allow"});
}

static void every_preset_loads_with_every_argument_that_it_takes(UNUSED void **state)
{
    for (size_t i = 0; i < preset_count(); i++) {
        struct preset preset = preset_at(i);
        static const char *const arguments[][2] = {{"\nwrite:", ", write: true"},
                                                   {"${secret}", ", secret: k"},
                                                   {"\nclient:", ", registry: 'https://m.test'"}};
        AUTO_BUF struct buf text = {0};
        buf_printf(&text, "allow: {preset: %.*s", SLICE_ARG(preset.name));
        for (size_t j = 0; j < COUNT_OF(arguments); j++)
            if (slice_find(preset.yaml, slice_of(arguments[j][0])) < preset.yaml.len)
                buf_add_text(&text, arguments[j][1]);
        buf_add_text(&text, "}" SECRETS);
        AUTO_POLICY const struct policy *policy = policy_of(buf_text(&text));
        assert_true(slice_equal(policy->top->allows[0]->preset, preset.name));
        assert_int_equal(policy->warnings.len, 0);
    }
}

static void arguments_reach_the_presets_rules(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of(
        "allow: [{preset: openai, secret: k, rate: 5/s, models: m, write: true, foreign_keys: "
        "deny},\n"
        "  {preset: anthropic, secret: t}, {preset: github, secret: g},\n"
        "  {preset: huggingface, inject: {swap: h}}]\n"
        "secrets: {k: {env: K}, t: {env: ANTHROPIC_AUTH_TOKEN}, g: {env: G, placeholder: MINE},\n"
        "  h: {env: H, placeholder: H}}");
    struct asked a;
    ask(policy->top, "POST https://api.openai.com/v1/chat/completions", &a);
    assert_true(a.decision.models && a.decision.rate_count == 1);
    assert_slice(a.decision.rates[0]->key, "openai");
    assert_int_equal(a.decision.meter->meter->provider, PROVIDER_OPENAI);
    assert_slice(a.decision.inject->inject->texts[0].name, "Authorization");
    assert_true(a.decision.inject->inject->refuses_foreign_keys);
    ask(policy->top, "https://codeload.github.com/o/r/zip/main", &a);
    assert_null(a.decision.inject);
    ask(policy->top, "https://huggingface.co/m", &a);
    assert_true(a.decision.inject->inject->swaps);
    ask(policy->top, "https://cdn-lfs.hf.co/m", &a);
    assert_null(a.decision.inject);
    assert_slice(secret_specs_find(policy->secrets, SLICE("k"))->variables[0], "OPENAI_API_KEY");
    assert_slice(secret_specs_find(policy->secrets, SLICE("t"))->variables[0],
                 "ANTHROPIC_AUTH_TOKEN");
    assert_slice(secret_specs_find(policy->secrets, SLICE("g"))->variables[0], "MINE");
}

static void arguments_that_would_do_nothing_are_errors(UNUSED void **state)
{
    expect_load_error("allow: {preset: go, write: true}", "takes no 'write'");
    expect_load_error("allow: {preset: go, git: read}", "takes no 'git'");
    expect_load_error("allow: {preset: go, registry: 'https://m.test'}", "takes no 'registry'");
    expect_load_error("allow: {preset: go, secret: k}" SECRETS, "sends a credential; remove it");
    expect_load_error("allow: {preset: pypi, secret: k}" SECRETS, "without 'write: true'");
    expect_load_error("allow: {preset: openai, foreign_keys: deny}", "needs a 'secret'");
    expect_load_error("allow: {preset: openai, secret: k, inject: {query: {a: '${k}'}}}" SECRETS,
                      "remove one");
    expect_load_error("allow: {preset: npm, registry: m.test}", "https://mirror.example/npm");
    expect_load_error("allow: {preset: npm, registry: 'http://m.test', secret: k}" SECRETS,
                      "without TLS");
}

/* The tests below run in a home of their own, with only what they install on PATH. */
static char home[64];

static void put(const char *name, const char *text)
{
    struct problem problem;
    AUTO_FREE char *path = path_join(home, name);
    *strrchr(path, '/') = '\0';
    assert_true(directory_make(path, 0700, &problem));
    path[strlen(path)] = '/';
    assert_true(file_write(path, slice_of(text), 0700, FILE_REPLACE, &problem));
}

static void set_path(const char *variable, const char *name)
{
    AUTO_FREE char *path = path_join(home, name);
    setenv(variable, path, 1);
}

static int enter_home(UNUSED void **state)
{
    snprintf(home, sizeof home, "/tmp/yett-home-XXXXXX");
    if (!mkdtemp(home) || clearenv() != 0 || chdir("/") != 0)
        return -1;
    setenv("HOME", home, 1);
    set_path("PATH", "npm/bin");
    set_path("NPM_CONFIG_GLOBALCONFIG", "global");
    return 0;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *walk)
{
    return remove(path);
}

static int leave_home(UNUSED void **state)
{
    return nftw(home, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void npm_takes_the_first_registry_that_is_set(UNUSED void **state)
{
    expect_load_error("allow: npm", "{preset: npm, registry:");
    put("npm/bin/npm",
        "#!/bin/sh\n[ \"$PWD $*\" = '/ config get registry' ] && echo https://asked.test/");
    EXPECT("allow: npm", {"https://asked.test/@s%2fp", "allow"},
           {"PUT https://asked.test/p", "not_allowed"});
    put("npm/lib/utils/config/definitions.js",
        "define('registry', {\n  default: 'https://own.test/',\n})");
    EXPECT("allow: npm", {"https://own.test/p", "allow"}, {"https://asked.test/p", "not_allowed"});
    put("global", "registry=https://global.test/ ; a comment");
    EXPECT("allow: npm", {"https://global.test/p", "allow"}, {"https://own.test/p", "not_allowed"});
    put(".npmrc", "; registry=https://off.test\r\n@s:registry = 'https://scope.test'\r\n"
                  "registry = \"https://u:p@user.test/npm/\"\r\n");
    EXPECT("allow: npm", {"https://user.test/npm/p", "allow"},
           {"https://user.test/p", "not_allowed"},
           {"POST https://user.test/npm/-/npm/v1/security/advisories/bulk", "allow"},
           {"https://scope.test/p", "allow"}, {"https://off.test/p", "not_allowed"},
           {"https://global.test/p", "not_allowed"});
    expect_load_error("allow: {preset: npm, secret: k}" SECRETS, "say which one the secret is for");
    AUTO_POLICY const struct policy *policy =
        policy_of("allow: {preset: npm, secret: k,\n"
                  "  registry: ['https://user.test/npm', 'https://scope.test']}" SECRETS);
    assert_string_equal(policy->sandbox->variables->value, "https://user.test/npm/");
    assert_true(policy->top->allows[0]->inject && !policy->top->allows[1]->inject);
    AUTO_POLICY const struct policy *own =
        policy_of("allow: npm\nsandbox: {env: NPM_CONFIG_REGISTRY=mine}");
    assert_true(strcmp(own->sandbox->variables->value, "mine") == 0 &&
                !own->sandbox->variables->next);
    setenv("npm_config_registry", "http://variable.test:81", 1);
    EXPECT("allow: npm", {"http://variable.test:81/p", "allow"},
           {"https://user.test/npm/p", "not_allowed"});
    setenv("npm_config_registry", "${ELSEWHERE}", 1);
    EXPECT("allow: npm", {"https://asked.test/p", "allow"},
           {"https://user.test/npm/p", "not_allowed"});
}

static void a_named_registry_leaves_out_the_public_hosts(UNUSED void **state)
{
    put(".npmrc", "registry=https://n.test");
    put(".condarc", "channels: ['https://c.test/c']");
    EXPECT("allow: [npm, conda]", {"https://registry.yarnpkg.com/p/-/p-1.tgz", "allow"},
           {"POST https://registry.yarnpkg.com/-/npm/v1/security/audits", "allow"},
           {"PUT https://registry.yarnpkg.com/p", "not_allowed"},
           {"https://binstar-cio-packages-prod.s3.amazonaws.com/1/2", "allow"});
    EXPECT("allow: [{preset: npm, registry: 'https://n.test'},\n"
           "  {preset: conda, registry: 'https://c.test'}]",
           {"https://registry.yarnpkg.com/p", "not_allowed"},
           {"https://binstar-cio-packages-prod.s3.amazonaws.com/1/2", "not_allowed"});
}

static void nothing_comes_from_the_working_directory(UNUSED void **state)
{
    put("work/.npmrc", "registry=https://planted.test");
    put("work/bin/npm", "#!/bin/sh\necho https://planted.test");
    AUTO_FREE char *work = path_join(home, "work");
    assert_int_equal(chdir(work), 0);
    setenv("npm_config_userconfig", ".npmrc", 1);
    set_path("PATH", "work/bin:bin:");
    expect_load_error("allow: npm", "no registry was found");
}

static void a_decoded_source_remembers_the_registry(UNUSED void **state)
{
    struct problem problem;
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    AUTO_POLICY_SOURCE struct policy_source copy = {0};
    AUTO_BUF struct buf bytes = {0};
    put(".npmrc", "registry=https://first.test");
    policy_source_add(&source, SOURCE_ALLOW, "npm");
    policy_release(policy_compile(&source, &problem));
    policy_source_encode(&source, &bytes);
    put(".npmrc", "registry=https://second.test");
    assert_true(policy_source_decode(&copy, buf_slice(&bytes), &problem));
    AUTO_POLICY const struct policy *same = policy_compile(&copy, &problem);
    assert_slice(same->top->allows[0]->text, "GET,HEAD https://first.test/**");
    assert_true(policy_source_reread(&source, &problem));
    AUTO_POLICY const struct policy *reloaded = policy_compile(&source, &problem);
    assert_slice(reloaded->top->allows[0]->text, "GET,HEAD https://second.test/**");
}

static void apt_takes_the_hosts_of_its_sources(UNUSED void **state)
{
    setenv("APT_CONFIG", "set", 1);
    put("npm/bin/apt-config",
        "#!/bin/sh\ncase $3 in *list/f) echo \"V='$HOME/list'\";; *) echo \"V='$HOME/d/'\";; esac");
    put("list", "# deb http://off.test/d s\ndeb [arch=amd64 x=y] http://one.test/debian s main\n"
                "deb cdrom:[x]/ s\ndeb http://one.test/security s\n");
    put("d/a.list", "deb-src\thttps://two.test/flat ./\n");
    put("d/a.list.save", "deb http://off.test/d s\n");
    put("mirrors", "http://five.test/d\tpriority:1\n");
    AUTO_BUF struct buf text = {0};
    buf_printf(&text,
               "Types: deb\n# http://off.test\nURIs: http://three.test/d\n http://four.test/d\n\n"
               "URIs: http://off.test/d\nEnabled: no\n\n\nuris: mirror+file:%s/mirrors",
               home);
    put("d/b.sources", buf_text(&text));
    EXPECT("allow: apt", {"http://one.test/debian/InRelease", "allow"},
           {"https://two.test/flat/./InRelease", "allow"}, {"http://three.test/d/x", "allow"},
           {"http://four.test/d/x", "allow"}, {"http://five.test/d/x", "allow"},
           {"http://off.test/d/x", "not_allowed"}, {"PUT http://one.test/x", "not_allowed"});
}

static void conda_asks_only_for_what_is_not_configured(UNUSED void **state)
{
    put("npm/bin/conda", "#!/bin/sh\necho 'channel_alias: https://alias.test\n"
                         "default_channels: [https://defaults.test/main]'");
    EXPECT("allow: conda", {"https://alias.test/c/x", "allow"},
           {"https://defaults.test/main/x", "allow"});
    put(".condarc", "channels: ['https://own.test/t/tk-1/c', nodefaults]\ncustom_channels: {c: "
                    "'https://custom.test'}");
    EXPECT("allow: conda", {"https://own.test/t/other/c", "allow"},
           {"https://custom.test/c/x", "allow"}, {"https://alias.test/c/x", "not_allowed"});
    setenv("CONDA_CHANNELS", "named", 1);
    EXPECT("allow: conda", {"https://alias.test/named/x", "allow"},
           {"https://defaults.test/main/x", "not_allowed"});
    put(".condarc", "channel_alias: https://mirror.test/c\nchannels: [defaults]");
    EXPECT("allow: conda", {"https://mirror.test/c/x", "allow"},
           {"https://alias.test/c/x", "not_allowed"}, {"https://defaults.test/main/x", "allow"});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(presets_are_read_only_unless_asked),
        cmocka_unit_test(presets_cover_what_their_clients_request),
        cmocka_unit_test_setup_teardown(a_named_registry_leaves_out_the_public_hosts, enter_home,
                                        leave_home),
        cmocka_unit_test(every_preset_loads_with_every_argument_that_it_takes),
        cmocka_unit_test(arguments_reach_the_presets_rules),
        cmocka_unit_test(arguments_that_would_do_nothing_are_errors),
        cmocka_unit_test_setup_teardown(npm_takes_the_first_registry_that_is_set, enter_home,
                                        leave_home),
        cmocka_unit_test_setup_teardown(nothing_comes_from_the_working_directory, enter_home,
                                        leave_home),
        cmocka_unit_test_setup_teardown(a_decoded_source_remembers_the_registry, enter_home,
                                        leave_home),
        cmocka_unit_test_setup_teardown(apt_takes_the_hosts_of_its_sources, enter_home, leave_home),
        cmocka_unit_test_setup_teardown(conda_asks_only_for_what_is_not_configured, enter_home,
                                        leave_home),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
