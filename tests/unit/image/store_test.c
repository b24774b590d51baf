/* What the command line does not reach: snapshots, owners, locks, and pulls for an untrusted
 * caller. The registry is a child process that keeps what is pushed as files. */
#include "base/file.h"
#include "base/remove_tree.h"
#include "image/commit.h"
#include "image/format/limits.h"
#include "image/transfer.h"
#include "image/tree/node.h"
#include "policy/verdict.h"
#include "unit.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define REMOTE "127.0.0.1:5000/app:1"
#define BASE ((struct image_name){"base"})
#define SNAPSHOT ((struct image_name){"snapshot"})
#define succeeds(call) ((call) ? (void)0 : (print_error("%s\n", problem.text), fail()))

static const char registry_script[] =
    "import http.server, os, re, socket\n"
    "class Handler(http.server.BaseHTTPRequestHandler):\n"
    "    def reply(self, status, body=b'', **fields):\n"
    "        self.send_response(status)\n"
    "        for name, value in fields.items():\n"
    "            self.send_header(name.replace('_', '-'), value)\n"
    "        self.end_headers()\n"
    "        self.wfile.write(body)\n"
    "    def name(self):\n"
    "        return 'pushed-' + re.split('[/=]', self.path)[-1]\n"
    "    def do_HEAD(self): self.reply(404)\n"
    "    def do_POST(self): self.reply(202, Location='upload')\n"
    "    def do_PUT(self):\n"
    "        with open(self.name(), 'wb') as out:\n"
    "            out.write(self.rfile.read(int(self.headers['Content-Length'])))\n"
    "        self.reply(201)\n"
    "    def do_GET(self):\n"
    "        if self.path.startswith('/token'): self.reply(200, b'{\"token\": \"t\"}')\n"
    "        elif not self.headers['Authorization']:\n"
    "            self.reply(401, WWW_Authenticate='Bearer realm=http://127.0.0.1:5000/token')\n"
    "        elif '/blobs/' in self.path: self.reply(307, Location='/moved/' + self.name()[7:])\n"
    "        elif os.path.exists(self.name()): self.reply(200, open(self.name(), 'rb').read())\n"
    "        else: self.reply(404)\n"
    "    def log_message(self, *_): pass\n"
    "server = http.server.HTTPServer(None, Handler, False)\n"
    "server.socket = socket.socket(fileno=0)\n"
    "server.serve_forever()\n";

static char home[] = "/tmp/yett-image-XXXXXX";
static pid_t registry;
static struct problem problem;

static void shell(const char *command)
{
    if (system(command) != 0) // NOLINT(cert-env33-c)
        fail_msg("failed: %s", command);
}

static void write_proc(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_true(fd_write_all(fd, slice_of(text)));
}

static int start(void **state UNUSED)
{
    /* An ordinary user with one id, whoever runs the test. */
    assert_int_equal(unshare(CLONE_NEWUSER), 0);
    write_proc("/proc/self/uid_map", "4242 0 1");
    write_proc("/proc/self/gid_map", "4242 0 1");
    assert_non_null(mkdtemp(home));
    assert_int_equal(chdir(home), 0);
    setenv("XDG_DATA_HOME", home, 1);
    setenv("DOCKER_CONFIG", home, 1);
    AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, htons(5000), {htonl(INADDR_LOOPBACK)}};
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 16), 0);
    if ((registry = fork()) == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(listener, STDIN_FILENO);
        execl("/usr/bin/python3", "/usr/bin/python3", "-c", registry_script, NULL);
        _exit(127);
    }
    shell("mkdir -p root/etc root/old && touch root/etc/gone root/old/file && "
          "tar -cf root.tar -C root . && "
          "mkdir -p upper/etc upper/old upper/run/yett && cd upper && mknod etc/gone c 0 0 && "
          "echo key > run/yett/key && echo first > a && chmod 4750 a && ln a etc/a && "
          "ln -s /a link && mkfifo pipe && truncate -s 8M sparse && echo x > gr\303\274n && "
          "head -c 3000000 /dev/urandom > large");
    AUTO_CLOSE int old = open("upper/old", O_RDONLY | O_CLOEXEC);
    assert_true(node_make_opaque(old) && node_set_attribute(old, "user.note", SLICE("kept")));
    return 0;
}

static int stop(void **state UNUSED)
{
    /* If start() failed there is no registry, and kill() would signal other processes. */
    if (registry <= 0)
        return 0;
    kill(registry, SIGKILL);
    waitpid(registry, NULL, 0);
    return !remove_tree(AT_FDCWD, home);
}

static struct image *opened(struct image_name name)
{
    struct image *image;
    succeeds(image_open(name, &image, &problem) == IMAGE_FOUND);
    return image;
}

static int make_snapshot(void **state UNUSED)
{
    assert_true(remove_tree(AT_FDCWD, "yett"));
    succeeds(image_import("root.tar", BASE, &problem));
    struct image *base = opened(BASE);
    AUTO_CLOSE int upper = open("upper", O_RDONLY | O_CLOEXEC);
    struct image_commit commit = {
        .base = base,
        .upper = upper,
        .leave_out = (const char *[]){"/run/yett", NULL},
        .config = {.user = "user", .env = (const char *[]){"A=b", NULL}},
        .note = "a note",
    };
    succeeds(image_commit(&commit, SNAPSHOT, &problem));
    image_close(base);
    return 0;
}

static bool has_attribute(void *found, const char *name, struct slice value)
{
    *(bool *)found |= strcmp(name, "user.note") == 0 && slice_equal(value, SLICE("kept"));
    return true;
}

static void check_snapshot(struct image_name name)
{
    struct image *image = opened(name);
    assert_int_equal(image->layer_count, 2);
    assert_string_equal(image->config.user, "user");
    assert_string_equal(image->config.env[0], "A=b");
    AUTO_FREE char *top = path_join(image->layer_directory, image->layers[0]);
    setenv("TOP", top, 1);
    shell("cmp upper/large $TOP/large && cmp upper/sparse $TOP/sparse && cd $TOP && "
          "test -c etc/gone -a -d run -a ! -e run/yett -a a -ef etc/a -a -u a -a -p pipe && "
          "test -f gr\303\274n -a $(cat a) = first -a $(readlink link) = /a");
    AUTO_FREE char *path = path_join(top, "old");
    AUTO_CLOSE int old = open(path, O_RDONLY | O_CLOEXEC);
    bool found = false;
    assert_true(node_is_opaque(old) && node_visit_attributes(old, has_attribute, &found) && found);
    image_close(image);
}

static void test_a_snapshot_is_a_copy(void **state UNUSED)
{
    shell("echo later > upper/a");
    check_snapshot(SNAPSHOT);
    shell("echo first > upper/a && chmod 4750 upper/a && test $(stat -c %b $TOP/sparse) -lt 64");
}

static void test_layers_in_use_are_not_removed(void **state UNUSED)
{
    struct image *image = opened(SNAPSHOT);
    struct image_pruned pruned;
    assert_int_equal(image_remove(SNAPSHOT, &problem), IMAGE_FOUND);
    assert_int_equal(image_remove(BASE, &problem), IMAGE_FOUND);
    succeeds(image_prune(&pruned, &problem));
    assert_true(pruned.layers == 0 && pruned.layers_in_use == 2);
    succeeds(
        image_commit(&(struct image_commit){image, -1}, (struct image_name){"again"}, &problem));
    check_snapshot((struct image_name){"again"});
    assert_int_equal(image_remove((struct image_name){"again"}, &problem), IMAGE_FOUND);
    image_close(image);
    succeeds(image_prune(&pruned, &problem));
    assert_true(pruned.layers == 2 && pruned.layers_in_use == 0);
}

static void add_to_list(void *list, const struct image *image)
{
    buf_printf(list, "%s %s;", image->name, image->note);
}

static void test_owners_have_their_own_names(void **state UNUSED)
{
    struct image *image = opened(SNAPSHOT), *other;
    succeeds(image_commit(&(struct image_commit){image, -1, .note = "mine"},
                          (struct image_name){"r.test/a", "one"}, &problem));
    image_close(image);
    assert_int_equal(image_open((struct image_name){"r.test/a", "two"}, &other, &problem),
                     IMAGE_MISSING);
    assert_int_equal(image_remove((struct image_name){"r.test/a"}, &problem), IMAGE_MISSING);
    assert_int_equal(image_open((struct image_name){"base", ""}, &other, &problem), IMAGE_MISSING);
    AUTO_BUF struct buf list = {0};
    succeeds(image_list("one", false, add_to_list, &list, &problem));
    assert_string_equal(buf_text(&list), "r.test/a:latest mine;");
}

struct judge {
    const char *refused; /* A path's start. */
    const struct address_permit *permit;
};

static bool judge_url(void *context, struct slice method UNUSED, const struct url *url,
                      const struct address_permit **permit, struct problem *why)
{
    const struct judge *self = context;
    *permit = self->permit;
    return !slice_starts(url->path, slice_of(self->refused)) || problem_set(why, "not allowed");
}

static void push(const struct registry_network *network)
{
    struct registry_options options = {.upstream = network->upstream, .plain_http = true};
    char first[DIGEST_BYTES], second[DIGEST_BYTES];
    succeeds(image_push(SNAPSHOT, REMOTE, &options, first, &problem));
    succeeds(image_push(SNAPSHOT, REMOTE, &options, second, &problem));
    assert_string_equal(first, second);
}

static void test_a_pushed_snapshot_comes_back_the_same(void **state UNUSED)
{
    AUTO_REGISTRY_NETWORK struct registry_network network = {0};
    succeeds(registry_network_open(&network, NULL, &problem));
    push(&network);
    struct registry_options options = {.upstream = network.upstream, .plain_http = true};
    succeeds(image_pull(REMOTE, (struct image_name){"back"}, &options, &problem));
    check_snapshot((struct image_name){"back"});
}

static void pull_fails(const struct registry_options *options, const char *text)
{
    assert_false(image_pull(REMOTE, (struct image_name){NULL, "caller"}, options, &problem));
    if (!strstr(problem.text, text))
        fail_msg("%s", problem.text);
}

static void test_an_untrusted_pull_is_judged_and_guarded(void **state UNUSED)
{
    AUTO_REGISTRY_NETWORK struct registry_network network = {0};
    succeeds(registry_network_open(&network, NULL, &problem));
    push(&network);
    struct judge rules = {"/none"};
    struct registry_options options = {
        .upstream = network.upstream, .judge = judge_url, .context = &rules, .plain_http = true};
    pull_fails(&options, "loopback");

    AUTO_POLICY_SOURCE struct policy_source source = {0};
    policy_source_add(&source, SOURCE_ALLOW, "http://127.0.0.1:5000");
    AUTO_POLICY const struct policy *policy = policy_compile(&source, &problem);
    struct url url;
    struct decision decision;
    succeeds(policy && url_parse(SLICE("http://127.0.0.1:5000/"), &url));
    judge(policy->top, &(struct policy_query){&url, SLICE("GET")}, &decision);
    rules.permit = &decision.permit;
    static const char *const steps[] = {"/v2/app/manifests", "/token", "/v2/app/blobs", "/moved"};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        rules.refused = steps[i];
        pull_fails(&options, "not allowed");
    }
    rules.refused = "/none";
    shell("echo 'not JSON' > config.json");
    succeeds(image_pull(REMOTE, (struct image_name){NULL, "caller"}, &options, &problem));
    options.stored_logins = true;
    pull_fails(&options, "config.json is not JSON");
    options.stored_logins = false;

    /* The store has the layers now, but a registry that lacks them gives no access to them. */
    shell("find pushed-sha256* -size +1M -delete");
    pull_fails(&options, "404");
}

static void test_the_number_of_entries_has_a_limit(void **state UNUSED)
{
    struct tree_usage usage = {.image_entries = IMAGE_ENTRIES - 1};
    assert_true(tree_usage_add(&usage, LAYER_BYTES, &problem));
    assert_false(tree_usage_add(&usage, 0, &problem));
    usage = (struct tree_usage){.image_bytes = IMAGE_BYTES - 1};
    assert_true(tree_usage_add(&usage, 1, &problem));
    assert_false(tree_usage_add(&usage, 1, &problem));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_a_snapshot_is_a_copy, make_snapshot),
        cmocka_unit_test_setup(test_layers_in_use_are_not_removed, make_snapshot),
        cmocka_unit_test_setup(test_owners_have_their_own_names, make_snapshot),
        cmocka_unit_test_setup(test_a_pushed_snapshot_comes_back_the_same, make_snapshot),
        cmocka_unit_test_setup(test_an_untrusted_pull_is_judged_and_guarded, make_snapshot),
        cmocka_unit_test(test_the_number_of_entries_has_a_limit),
    };
    return cmocka_run_group_tests(tests, start, stop);
}
