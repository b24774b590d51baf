#include "sandbox/git/objects.h"

#include "base/confine/capabilities.h"
#include "base/encoding.h"
#include "base/file.h"
#include "base/remove_tree.h"
#include "sandbox/confine/landlock.h"
#include "sandbox/git/index.h"
#include "sandbox/git/values.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Old histories have these flaws, which harm nothing. */
static const char strict[] =
    "--strict=zeroPaddedFilemode=ignore,badTimezone=ignore,missingSpaceBeforeDate=ignore,"
    "missingEmail=ignore,badEmail=ignore,badDate=ignore,missingTaggerEntry=ignore";

#define WORDS(...) ((const char *[]){"git", __VA_ARGS__, NULL})

enum { NOT_RUN = 127, PACK_COUNT_AT = 8, READ_BYTES = 64 * KIB };

/* The scratch repository has three object directories, each of which borrows the host's. */
#define SANDBOXES "objects" /* Links to the sandbox's files. */
#define INCOMING "incoming" /* What has passed fsck. */
#define HOSTS "host"        /* Nothing of its own. */

struct scratch {
    const struct git_store *store;
    int fd;
};

/* Only the system's git: a directory on the caller's PATH may be one that the sandbox can write. */
static _Noreturn void become_git(const struct scratch *scratch, const char *objects,
                                 const char **words, const int streams[3])
{
    char variable[NAME_MAX];
    snprintf(variable, sizeof variable, "GIT_OBJECT_DIRECTORY=%s", objects);
    const char *environment[] = {variable,
                                 "GIT_DIR=.",
                                 "GIT_CONFIG_NOSYSTEM=1",
                                 "GIT_NO_REPLACE_OBJECTS=1",
                                 "GIT_ALLOW_PROTOCOL=",
                                 "LC_ALL=C",
                                 NULL};
    static const char *const places[] = {"/usr/local/bin/git", "/usr/bin/git", "/bin/git",
                                         "/run/current-system/sw/bin/git"};
    struct confine_options options = {.writable =
                                          (const char *[]){scratch->store->carry->scratch, NULL}};
    struct problem ignored;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(GIT_PROGRAM_SECONDS);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (dup2(streams[fd], fd) != fd)
            _exit(NOT_RUN);
    if (fchdir(scratch->fd) == 0 && capabilities_forbid_gain() &&
        landlock_confine(&options, &ignored))
        for (size_t i = 0; i < COUNT_OF(places); i++)
            execve(places[i], (char **)words, (char **)environment);
    dprintf(STDERR_FILENO, "cannot run /usr/bin/git (%s)\n", strerror(errno));
    _exit(NOT_RUN);
}

/* The input and output are files in the scratch repository, and so is "errors". */
static bool run(const struct scratch *scratch, const char *objects, const char **words,
                const char *input, const char *output)
{
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC;
    AUTO_CLOSE int in = git_open_file(scratch->fd, input);
    AUTO_CLOSE int out = openat(scratch->fd, output, flags | O_TRUNC, 0600);
    AUTO_CLOSE int errors = openat(scratch->fd, "errors", flags | O_APPEND, 0600);
    pid_t child = in < 0 || out < 0 || errors < 0 ? -1 : fork();
    if (child == 0)
        become_git(scratch, objects, words, (int[]){in, out, errors});
    int status = -1;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0;
}

static bool is_hexadecimal(struct slice name)
{
    uint64_t ignored;
    for (size_t i = 0; i < name.len; i++)
        if (!slice_hex_to_u64((struct slice){name.at + i, 1}, &ignored))
            return false;
    return true;
}

/* Only loose objects and packs: no alternates, commit graph, bitmap or link. */
static bool link_objects(int private, int target, const char *folder)
{
    AUTO_BUF struct buf names = {0};
    bool packs = strcmp(folder, "pack") == 0;
    if (!packs && (strlen(folder) != 2 || !is_hexadecimal(slice_of(folder))))
        return true;
    AUTO_CLOSE int from = git_open_directory(private, folder);
    if (from < 0 || !git_list_directory(from, "", DT_REG, &names))
        return errno == ENOENT;
    AUTO_CLOSE int to = git_make_directory(target, folder);
    EACH_TEXT (name, &names) {
        struct stat status;
        if (packs ? !slice_ends(name, SLICE(".pack")) && !slice_ends(name, SLICE(".idx"))
                  : !is_hexadecimal(name))
            continue;
        if (linkat(from, name.at, to, name.at, 0) != 0 && errno != ENOENT &&
            !git_copy(from, to, name.at, GIT_COPY_ALL))
            return false;
        if (fstatat(to, name.at, &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(status.st_mode) &&
            unlinkat(to, name.at, 0) != 0)
            return false;
    }
    return true;
}

static bool scratch_open(struct scratch *scratch)
{
    const struct git_store *store = scratch->store;
    char borrowed[PATH_MAX];
    const char *config = store->id_bytes == GIT_SHA1_BYTES
                             ? "[core]\nbare = true\ncommitGraph = false\n"
                             : "[core]\nbare = true\ncommitGraph = false\n"
                               "repositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n";
    struct slice host = slice_of(git_join(borrowed, store->path, "objects"));
    if (!remove_tree(AT_FDCWD, store->carry->scratch) || mkdir(store->carry->scratch, 0700) != 0)
        return false;
    int fd = scratch->fd = open(store->carry->scratch, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || mkdirat(fd, "refs", 0700) != 0 || !git_write(fd, "config", slice_of(config)) ||
        !git_write(fd, "HEAD", SLICE("ref: refs/heads/none\n")) ||
        !git_copy(store->host, fd, "shallow", GIT_COPY_ALL) ||
        !git_write(fd, SANDBOXES "/info/alternates", host) ||
        !git_write(fd, HOSTS "/info/alternates", host))
        return false;
    AUTO_BUF struct buf folders = {0};
    AUTO_CLOSE int private = git_open_directory(store->private, "objects");
    AUTO_CLOSE int target = git_open_directory(fd, SANDBOXES);
    if (private < 0 || !git_list_directory(private, "", DT_DIR, &folders))
        return false;
    EACH_TEXT (folder, &folders)
        if (!link_objects(private, target, folder.at))
            return false;
    return true;
}

static void scratch_close(struct scratch *scratch)
{
    close_descriptor(&scratch->fd);
    if (!remove_tree(AT_FDCWD, scratch->store->carry->scratch))
        say("cannot remove %s: %s", scratch->store->carry->scratch, strerror(errno));
}

/* Sets the value of each key to the object's type, or to "missing". */
static bool find_types(const struct scratch *scratch, const char *objects, json_t *wanted)
{
    AUTO_BUF struct buf ids = {0};
    AUTO_BUF struct buf lines = {0};
    const char *id;
    json_t *type;
    json_object_foreach (wanted, id, type) {
        buf_printf(&ids, "%s\n", id);
        json_string_set(type, "missing");
    }
    if (ids.failed || !git_write(scratch->fd, "input", buf_slice(&ids)) ||
        !run(scratch, objects, WORDS("cat-file", "--batch-check", "--buffer"), "input", "output") ||
        !git_read(scratch->fd, "output", &lines))
        return false;
    for (struct slice rest = buf_slice(&lines); rest.len;) {
        struct slice line = slice_take_item(&rest, '\n'), name = slice_take_item(&line, ' '),
                     found = slice_take_item(&line, ' ');
        json_string_setn(json_object_getn(wanted, name.at, name.len), found.at, found.len);
    }
    return true;
}

/* For --revs: `ids`, less the history of the known refs. */
static bool write_revisions(const struct scratch *scratch, struct slice ids, json_t *known)
{
    AUTO_BUF struct buf lines = {0};
    const char *key;
    json_t *value;
    buf_add(&lines, ids);
    json_object_foreach (known, key, value)
        if (git_value_kind(key) == VALUE_REF && !slice_ends(slice_of(key), SLICE("_HEAD")) &&
            git_is_id(scratch->store, slice_of(json_string_value(value))))
            buf_printf(&lines, "^%s\n", json_string_value(value));
    return !lines.failed && git_write(scratch->fd, "input", buf_slice(&lines));
}

static bool unpack(const struct scratch *scratch)
{
    char head[PACK_COUNT_AT + sizeof(uint32_t)], borrowed[PATH_MAX];
    struct slice count_bytes = {head + PACK_COUNT_AT, sizeof(uint32_t)};
    uint32_t count;
    AUTO_CLOSE int pack = git_open_file(scratch->fd, "pack");
    if (pack < 0 || read(pack, head, sizeof head) != sizeof head ||
        !slice_take_u32(&count_bytes, &count) || !remove_tree(scratch->fd, INCOMING) ||
        !git_write(scratch->fd, INCOMING "/info/alternates",
                   slice_of(git_join(borrowed, scratch->store->path, "objects"))))
        return false;
    /* A partial clone lacks objects by design, so there the links between them go unchecked. */
    const char **words = scratch->store->partial_clone
                             ? WORDS("index-pack", "--stdin", "--fsck-objects")
                         : count > GIT_MOST_LOOSE_OBJECTS ? WORDS("index-pack", "--stdin", strict)
                                                          : WORDS("unpack-objects", "-q", strict);
    return (!count || run(scratch, INCOMING, words, "pack", "output")) &&
           remove_tree(scratch->fd, INCOMING "/info");
}

/* Git ignores a pack that has no .idx, and an .idx that has no pack, so the order is free. */
static bool move_to_host(const struct scratch *scratch)
{
    AUTO_BUF struct buf folders = {0};
    AUTO_CLOSE int incoming = git_open_directory(scratch->fd, INCOMING);
    AUTO_CLOSE int host = git_open_directory(scratch->store->host, "objects");
    if (incoming < 0 || host < 0 || !git_list_directory(incoming, "", DT_DIR, &folders))
        return false;
    EACH_TEXT (folder, &folders)
        if (!git_copy(incoming, host, folder.at, GIT_COPY_ALL))
            return false;
    return true;
}

enum attempt { ATTEMPT_DONE, ATTEMPT_REFUSED, ATTEMPT_UNWRITTEN };

static enum attempt attempt(const struct scratch *scratch, struct slice ids, json_t *known)
{
    const char *missing = scratch->store->partial_clone ? "--missing=allow-any" : "--missing=error";
    if (!write_revisions(scratch, ids, known) ||
        !run(scratch, SANDBOXES,
             WORDS("pack-objects", "-q", "--revs", "--local", "--stdout", missing), "input",
             "pack") ||
        !unpack(scratch))
        return ATTEMPT_REFUSED;
    return move_to_host(scratch) ? ATTEMPT_DONE : ATTEMPT_UNWRITTEN;
}

static void list_by_type(json_t *wanted, struct buf *tips, struct buf *blobs)
{
    const char *id;
    json_t *type;
    json_object_foreach (wanted, id, type)
        if (strcmp(json_string_value(type), "missing") != 0)
            buf_printf(strcmp(json_string_value(type), "blob") == 0 ? blobs : tips, "%s\n", id);
}

/* One bad object should not hold back the others. False if the host could not be written. */
static bool carry_what_passes(const struct scratch *scratch, json_t *wanted, json_t *known)
{
    AUTO_BUF struct buf tips = {0};
    AUTO_BUF struct buf blobs = {0};
    AUTO_BUF struct buf all = {0};
    list_by_type(wanted, &tips, &blobs);
    buf_add(&all, buf_slice(&tips));
    buf_add(&all, buf_slice(&blobs));
    enum attempt result = attempt(scratch, buf_slice(&all), known);
    if (result != ATTEMPT_REFUSED)
        return result == ATTEMPT_DONE;
    struct slice rest = buf_slice(&tips), id;
    result = attempt(scratch, buf_slice(&blobs), known);
    for (int i = 0; i < GIT_MOST_SINGLE_ATTEMPTS && result != ATTEMPT_UNWRITTEN &&
                    slice_take(&rest, 2 * scratch->store->id_bytes + 1, &id);
         i++)
        result = attempt(scratch, id, known);
    return result != ATTEMPT_UNWRITTEN;
}

void git_objects_carry(const struct git_store *store, json_t *wanted, json_t *known)
{
    if (!json_object_size(wanted))
        return;
    CLEANUP(scratch_close) struct scratch scratch = {store, -1};
    bool done = scratch_open(&scratch) && find_types(&scratch, SANDBOXES, wanted) &&
                carry_what_passes(&scratch, wanted, known) && find_types(&scratch, HOSTS, wanted);
    const char *why = strerror(errno), *id;
    AUTO_BUF struct buf errors = {0};
    bool lacking = !done;
    json_t *type;
    json_object_foreach (wanted, id, type) {
        /* After a failure the host may have a commit without its tree. */
        if (!done)
            json_string_set(type, "missing");
        lacking |= strcmp(json_string_value(type), "missing") == 0;
    }
    if (lacking && git_read(scratch.fd, "errors", &errors) && errors.len) {
        struct slice rest = buf_slice(&errors);
        git_store_report(store, GIT_CARRIED, "git refused some of the sandbox's objects: %.*s",
                         SLICE_ARG(slice_take_item(&rest, '\n')));
    } else if (!done) {
        git_store_report(store, GIT_FAILED, "cannot copy the sandbox's objects: %s", why);
    }
}

uint64_t git_objects_count_commits(const struct git_store *store, json_t *wanted, json_t *known)
{
    CLEANUP(scratch_close) struct scratch scratch = {store, -1};
    AUTO_BUF struct buf tips = {0};
    AUTO_BUF struct buf output = {0};
    uint64_t count;
    if (!json_object_size(wanted) || !scratch_open(&scratch))
        return 0;
    list_by_type(wanted, &tips, &tips);
    return write_revisions(&scratch, buf_slice(&tips), known) &&
                   run(&scratch, SANDBOXES, WORDS("rev-list", "--count", "--stdin"), "input",
                       "output") &&
                   git_read(scratch.fd, "output", &output) &&
                   slice_to_u64(slice_trim(buf_slice(&output)), &count)
               ? count
               : 0;
}

static bool is_named_after_content(int directory, const char *name)
{
    AUTO_CLOSE int fd = git_open_file(directory, name);
    EVP_MD_CTX *context = must_have(EVP_MD_CTX_new());
    unsigned char block[READ_BYTES], sum[GIT_SHA256_BYTES];
    bool ok = EVP_DigestInit(context, EVP_sha256());
    for (ssize_t got; ok && (got = read(fd, block, sizeof block)) != 0;)
        ok = got > 0 && EVP_DigestUpdate(context, block, (size_t)got);
    ok = ok && EVP_DigestFinal(context, sum, NULL);
    EVP_MD_CTX_free(context);
    AUTO_BUF struct buf text = {0};
    if (ok)
        hex_encode(&text, (struct slice){(char *)sum, sizeof sum});
    return ok && strcmp(buf_text(&text), name) == 0;
}

static void carry_large_files_in(const struct git_store *store, const char *path, int levels)
{
    AUTO_BUF struct buf names = {0};
    AUTO_CLOSE int from = git_open_directory(store->private, path);
    char child[PATH_MAX];
    git_list_directory(from, "", levels ? DT_DIR : DT_REG, &names);
    EACH_TEXT (name, &names) {
        git_join(child, path, name.at);
        if (levels && name.len == 2 && is_hexadecimal(name))
            carry_large_files_in(store, child, levels - 1);
        if (levels || git_exists(store->host, child) || !is_named_after_content(from, name.at))
            continue;
        AUTO_CLOSE int to = git_make_directory(store->host, path);
        if (to < 0 || !git_copy(from, to, name.at, GIT_COPY_ALL))
            git_store_report(store, GIT_FAILED, "cannot copy %s: %s", child, strerror(errno));
    }
}

void git_objects_carry_large_files(const struct git_store *store)
{
    carry_large_files_in(store, "lfs/objects", 2);
}
