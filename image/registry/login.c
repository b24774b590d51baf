/* The formats are those of containers-auth.json(5) and docker-credential-helpers. */
#include "image/registry/login.h"

#include "base/encoding.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A helper may be asking its user for a passphrase. */
enum { AUTH_FILE_BYTES = MIB, HELPER_SILENCE_S = 120 };
#define DOCKER_HUB_KEY "https://index.docker.io/v1/"

static struct slice member(const json_t *object, const char *key)
{
    return slice_of(json_string_value(json_object_get(object, key)));
}

static bool ask_helper(char *program, const char *server, struct buf *answer, int *status,
                       struct problem *problem)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return problem_errno(problem, "cannot make a socket pair");
    AUTO_CLOSE int helper = pair[0];
    setsockopt(helper, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){HELPER_SILENCE_S},
               sizeof(struct timeval));
    send(helper, server, strlen(server), MSG_NOSIGNAL);
    shutdown(helper, SHUT_WR);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pair[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, pair[1], STDOUT_FILENO);
    pid_t pid;
    int error =
        posix_spawnp(&pid, program, &actions, NULL, (char *[]){program, "get", NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(pair[1]);
    if (error)
        return problem_set(problem, "cannot run %s: %s", program, strerror(error));
    /* A helper that did not read the question resets the connection after its answer. */
    bool answered = fd_read_all(helper, AUTH_FILE_BYTES, answer) || errno == ECONNRESET;
    if (!answered)
        kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, status, 0));
    return answered || problem_set(problem, "%s gave no answer in %d s", program, HELPER_SILENCE_S);
}

static bool run_helper(struct slice name, const char *server, struct login *login,
                       struct problem *problem)
{
    AUTO_BUF struct buf program = {0};
    AUTO_BUF struct buf answer = {.sensitive = true};
    buf_printf(&program, "docker-credential-%.*s", SLICE_ARG(name));
    int status = -1;
    if (slice_has_byte(name, '/'))
        return problem_set(problem, "a credential helper's name has no '/'");
    if (!ask_helper((char *)buf_text(&program), server, &answer, &status, problem))
        return false;
    if (status != 0 && strstr(buf_text(&answer), "credentials not found"))
        return true;
    json_auto_t *found = status == 0 ? json_loads(buf_text(&answer), 0, NULL) : NULL;
    if (!found)
        return problem_set(problem, "%s failed: try `echo %s | %s get`", buf_text(&program), server,
                           buf_text(&program));
    if (!slice_equal(member(found, "Username"), SLICE("<token>")))
        buf_add(&login->user, member(found, "Username"));
    buf_add(&login->secret, member(found, "Secret"));
    return true;
}

/* How closely a key of "auths" names the repository; 0 if it does not. */
static size_t key_rank(struct slice key, const struct reference *reference)
{
    bool is_url =
        slice_take_prefix(&key, SLICE("https://")) || slice_take_prefix(&key, SLICE("http://"));
    struct slice host = slice_take_item(&key, '/'), repository = slice_of(reference->repository);
    if (slice_equal(host, SLICE("index.docker.io")) ||
        slice_equal(host, SLICE("registry-1.docker.io")))
        host = SLICE(DEFAULT_REGISTRY);
    if (!slice_equal_nocase(host, slice_of(reference->registry)))
        return 0;
    if (is_url || !key.len)
        return is_url ? 1 : 2;
    bool covers = slice_take_prefix(&repository, key) &&
                  (!repository.len || slice_starts(repository, SLICE("/")));
    return covers ? 2 + key.len : 0;
}

static bool read_entry(const json_t *entry, struct login *login, struct problem *problem)
{
    struct slice user = member(entry, "username"), secret = member(entry, "password");
    AUTO_BUF struct buf pair = {.sensitive = true};
    if (member(entry, "identitytoken").len) {
        user = SLICE("");
        secret = member(entry, "identitytoken");
    } else if (member(entry, "auth").len) {
        bool decoded = base64_decode(&pair, member(entry, "auth"));
        secret = buf_slice(&pair);
        if (!decoded || !slice_take_until(&secret, ':', &user))
            return problem_set(problem, "an \"auth\" is not USER:PASSWORD in base64: log in again");
    }
    buf_add(&login->user, secret.len ? user : SLICE(""));
    buf_add(&login->secret, secret);
    return true;
}

static bool search_document(json_t *root, const struct reference *reference, struct login *login,
                            struct problem *problem)
{
    bool is_hub = strcmp(reference->registry, DEFAULT_REGISTRY) == 0;
    const char *server = is_hub ? DOCKER_HUB_KEY : reference->registry, *key;
    const json_t *helpers = json_object_get(root, "credHelpers"), *best = NULL;
    if (member(helpers, server).len)
        return run_helper(member(helpers, server), server, login, problem);
    if (member(helpers, reference->registry).len)
        return run_helper(member(helpers, reference->registry), reference->registry, login,
                          problem);
    size_t best_rank = 0;
    json_t *entry, *auths = json_object_get(root, "auths");
    json_object_foreach (auths, key, entry) {
        size_t rank = key_rank(slice_of(key), reference);
        best = rank > best_rank ? entry : best;
        best_rank = GREATER(rank, best_rank);
    }
    if (!read_entry(best, login, problem))
        return false;
    struct slice store = member(root, "credsStore");
    if (login->secret.len || !store.len || run_helper(store, server, login, problem))
        return true;
    /* Docker Desktop's setting often outlives its helper. With no entry, nobody logged in here. */
    return !best;
}

static bool search_file(const char *path, const struct reference *reference, struct login *login,
                        struct problem *problem)
{
    AUTO_BUF struct buf text = {.sensitive = true};
    if (access(path, F_OK) != 0)
        return true;
    if (!file_read(path, AUTH_FILE_BYTES, &text, problem))
        return false;
    struct slice content = slice_trim(buf_slice(&text));
    slice_take_prefix(&content, SLICE("\xef\xbb\xbf"));
    if (!content.len)
        return true;
    json_error_t error;
    json_auto_t *root = json_loadb(content.at, content.len, 0, &error);
    if (!root) /* The parser's own message would quote the file. */
        return problem_set(problem, "%s is not JSON, at line %d", path, error.line);
    return search_document(root, reference, login, problem) || problem_prefix(problem, "%s", path);
}

/* For free(). NULL if neither variable is set. */
static char *place(const char *variable, const char *path, const char *path_in_home)
{
    const char *directory = getenv(variable), *home = getenv("HOME");
    if (directory && *directory)
        return path ? path_join(directory, path) : must_have(strdup(directory));
    return path_in_home && home ? path_join(home, path_in_home) : NULL;
}

bool login_find(const struct reference *reference, struct login *login, struct problem *problem)
{
    char *files[] = {
        place("REGISTRY_AUTH_FILE", NULL, NULL),
        place("XDG_RUNTIME_DIR", "containers/auth.json", NULL),
        place("XDG_CONFIG_HOME", "containers/auth.json", ".config/containers/auth.json"),
        place("DOCKER_CONFIG", "config.json", ".docker/config.json"),
    };
    bool done = true;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (done && files[i] && !login->secret.len)
            done = search_file(files[i], reference, login, problem);
        free(files[i]);
    }
    return done;
}
