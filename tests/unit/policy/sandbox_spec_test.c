#include "verdicts.h"

#include "policy/spec/sandbox.h"

static void every_key_is_read(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of(
        "sandbox: {workspace: '/w:rw', home: /h, out: /o, ro: [/a, /b], rw: /c, id: job-1,\n"
        "  env: [A, 'B= x=y', {C: 1, D: }], publish: [80, '8080:81', 80], memory: 512m, cpus: "
        "0.29,\n"
        "  cpu-time: 2m, pids: 9, disk: 1GiB, io: 2MiB/s, bandwidth: 4KiB, timeout: 300s,\n"
        "  profile: Strict, runtime: gvisor, trace: true, writable_git: true}");
    const struct sandbox_spec *spec = policy->sandbox;
    assert_string_equal(spec->workspace, "/w");
    assert_string_equal(spec->home, "/h");
    assert_string_equal(spec->out, "/o");
    assert_string_equal(spec->id, "job-1");
    assert_true(spec->write_through && spec->trace && spec->writable_git);
    assert_true(spec->profile == PROFILE_STRICT && spec->runtime == RUNTIME_GVISOR);
    const struct sandbox_limits limits = {.memory_bytes = 512 * MIB,
                                          .disk_bytes = 1024 * MIB,
                                          .pids = 9,
                                          .millicpus = 290,
                                          .io_bytes = 2 * MIB,
                                          .bandwidth_bytes = 4 * KIB,
                                          .cpu_time_ms = 120000,
                                          .timeout_ms = 300000};
    assert_memory_equal(&spec->limits, &limits, sizeof limits);

    AUTO_BUF struct buf lists = {0};
    for (const struct sandbox_path *path = spec->paths; path; path = path->next)
        buf_printf(&lists, "%s:%d ", path->path, path->writable);
    for (const struct sandbox_variable *v = spec->variables; v; v = v->next)
        buf_printf(&lists, "%s[%s] ", v->name, v->value ? v->value : "passed");
    for (const struct sandbox_port *port = spec->ports; port; port = port->next)
        buf_printf(&lists, "%u>%u ", port->host, port->inside);
    assert_string_equal(buf_text(&lists),
                        "/c:1 /b:0 /a:0 D[passed] C[1] B[ x=y] A[passed] 8080>81 80>80 ");
}

static void mistakes_name_their_fix(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"sandbox: {memroy: 1GiB}", "memory"},
        {"sandbox: {cpu_time: 1s, cpu-time: 2s}", "repeated"},
        {"sandbox: {memory: 512KiB}", "the least is 1MiB"},
        {"sandbox: {bandwidth: 1B/s}", "the least is 1KiB"},
        {"sandbox: {cpus: 0}", "from 0.01"},
        {"sandbox: {workspace: '/w:ro'}", "use `ro`"},
        {"sandbox: {env: '1A=b'}", "NAME=VALUE"},
        {"sandbox: {env: {A: [b]}}", "put it in quotes"},
        {"sandbox: {publish: 65536}", "from 1 to 65535"},
        {"sandbox: {publish: ['80:1', '80:2']}", "already published"},
        {"sandbox: {id: ../x}", "starts with a letter"},
        {"sandbox: {profile: strcit}", "strict"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_load_error(cases[i][0], cases[i][1]);
}

static void expect_bound(const char *key, const char *prefix, int most)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "sandbox:\n  %s:", key);
    for (int i = 1; i <= most; i++)
        buf_printf(&text, "\n  - %s%d", prefix, i);
    policy_release(policy_of(buf_text(&text)));
    buf_printf(&text, "\n  - %s%d", prefix, most + 1);
    expect_load_error(buf_text(&text), "more than");
}

static void lists_have_bounds(UNUSED void **state)
{
    expect_bound("ro", "/", SANDBOX_MAX_PATHS);
    expect_bound("publish", "", SANDBOX_MAX_PORTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_key_is_read),
        cmocka_unit_test(mistakes_name_their_fix),
        cmocka_unit_test(lists_have_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
