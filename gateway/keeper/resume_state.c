/* What a resumable sandbox's supervisor holds, so that another gateway can take over: the memory in
 * which the worker keeps the tenant's state, and, for a run with a CA of its own, that CA. Only the
 * first ever reaches the worker. */
#include "base/file.h"
#include "gateway/keeper/client.h"
#include "tenant/saved_state.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { STATE_MEMORY, STATE_AUTHORITY };
enum { FIXED_SIZE = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

/* Adds a file of `size` bytes, which begins with `content`. */
static bool add_memory(struct message *state, struct slice content, size_t size, int seals)
{
    int fd = memfd_create("yett-state", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return false;
    state->fds[state->fd_count++] = fd;
    return ftruncate(fd, (off_t)size) == 0 && fd_write_all(fd, content) &&
           fcntl(fd, F_ADD_SEALS, seals) == 0;
}

bool resume_state_create(struct client *client, struct problem *problem)
{
    struct message *state = &client->resume_state;
    uint32_t version = SAVED_STATE_VERSION;
    AUTO_BUF struct buf pem = {.sensitive = true};
    /* Any other CA is on disk, where the next gateway finds it. */
    bool with_authority = client->keeper->authority_generated;
    if (with_authority && !authority_write_private(client->keeper->authority, &pem))
        return problem_set(problem, "cannot encode the run's CA: out of memory");
    if (!add_memory(state, (struct slice){(const char *)&version, sizeof version},
                    sizeof(struct saved_state), FIXED_SIZE) ||
        (with_authority && !add_memory(state, buf_slice(&pem), pem.len, FIXED_SIZE | F_SEAL_WRITE)))
        return problem_errno(problem, "cannot make memory for the sandbox's state");
    return true;
}

/* A file that could shrink, or run out of huge pages, would kill the worker that maps it. */
static bool is_sealed_memory(int fd)
{
    struct statfs system;
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && (seals & FIXED_SIZE) == FIXED_SIZE && fstatfs(fd, &system) == 0 &&
           system.f_type == TMPFS_MAGIC;
}

static bool is_saved_state(int fd)
{
    struct stat status;
    uint32_t version;
    return is_sealed_memory(fd) && fstat(fd, &status) == 0 &&
           status.st_size == sizeof(struct saved_state) &&
           pread(fd, &version, sizeof version, 0) == sizeof version &&
           version == SAVED_STATE_VERSION;
}

static bool restore_authority(struct keeper *keeper, int fd, struct problem *problem)
{
    char path[sizeof "/proc/self/fd/2147483647"];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct authority *authority = authority_load(path, path, problem);
    if (!authority)
        return problem_prefix(problem, "cannot restore the run's CA");
    authority_free(keeper->authority);
    keeper->authority = authority;
    /* A worker that has started early shows sandboxes the other CA until it is configured again. */
    if (keeper->worker.state != WORKER_NOT_STARTED) {
        worker_process_announce_authority(keeper);
        reload_request(keeper);
    }
    return true;
}

bool resume_state_adopt(struct client *client, struct message *attach, struct problem *problem)
{
    struct message *state = &client->resume_state;
    for (size_t i = 0; i < attach->fd_count; i++)
        state->fds[state->fd_count++] = message_take_fd(attach, i);
    bool with_authority = state->fd_count > STATE_AUTHORITY;
    if (!state->fd_count || !is_saved_state(state->fds[STATE_MEMORY]) ||
        (with_authority && !(client->keeper->run && is_sealed_memory(state->fds[STATE_AUTHORITY]))))
        return problem_set(problem, "the sandbox's saved state did not arrive, or is from another "
                                    "gateway or version of yett");
    return !with_authority ||
           restore_authority(client->keeper, state->fds[STATE_AUTHORITY], problem);
}
