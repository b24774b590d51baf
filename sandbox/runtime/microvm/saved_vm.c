#include "sandbox/runtime/microvm/saved_vm.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/remove_tree.h"
#include "guest/vm/wire.h"
#include "image/image.h"
#include "sandbox/net/network.h"
#include "sandbox/runtime/microvm/memory.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define MACHINE_FILE VM_SAVED_DIRECTORY "/machine"
#define MEMORY_FILE VM_SAVED_DIRECTORY "/memory"
#define NAMES_FILE VM_SAVED_DIRECTORY "/names"
#define STATE_FILE VM_SAVED_DIRECTORY "/state"

enum { NAMES_BYTES = MIB, LOOKUP_MS = 1000, LOOKUPS_MS = 10 * 1000 };

bool saved_vm_is_in(const struct image *image)
{
    AUTO_BUF struct buf path = {0};
    struct stat status;
    buf_printf(&path, "%s/%s" VM_SAVED_DIRECTORY, image->layer_directory, image->layers[0]);
    return lstat(buf_text(&path), &status) == 0 && S_ISDIR(status.st_mode);
}

static int create(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

bool saved_vm_write(const struct machine *machine, pid_t vmm, int commands, int memory,
                    struct problem *problem)
{
    saved_vm_remove();
    if (mkdir(VM_SAVED_DIRECTORY, 0700) != 0)
        return problem_errno(problem, "cannot write the microVM's memory to its root");
    AUTO_CLOSE int state = create(STATE_FILE);
    AUTO_CLOSE int copy = create(MEMORY_FILE);
    AUTO_CLOSE int description = create(MACHINE_FILE);
    if (state >= 0 && !vmm_save(commands, state, problem))
        return false;
    uint64_t bytes = machine->memory_mebibytes * MIB;
    return (state >= 0 && fd_write_all(description, slice_of(machine->description)) &&
            ftruncate(copy, (off_t)bytes) == 0 && memory_copy_file(memory, copy) &&
            (!machine->restores || memory_copy_written(vmm, MEMORY_FILE, bytes, copy))) ||
           problem_errno(problem, "cannot save the microVM's memory");
}

/* An image may have anything under these names. */
static int open_regular(const char *path)
{
    struct stat status;
    int file = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file >= 0 && (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))) {
        close_descriptor(&file);
        errno = EINVAL;
    }
    return file;
}

bool saved_vm_open(const struct machine *machine, int *memory, int *state, struct problem *problem)
{
    AUTO_BUF struct buf text = {0};
    AUTO_CLOSE int description = open_regular(MACHINE_FILE);
    if (description < 0 || !fd_read_all(description, sizeof machine->description, &text))
        return problem_errno(problem, "cannot read " MACHINE_FILE);
    if (!slice_equal(buf_slice(&text), slice_of(machine->description)))
        return problem_set(problem, "it is of a machine with %s, and this one has %s",
                           buf_text(&text), machine->description);
    if ((*memory = open_regular(MEMORY_FILE)) >= 0 && (*state = open_regular(STATE_FILE)) >= 0)
        return true;
    problem_errno(problem, "cannot read " VM_SAVED_DIRECTORY);
    close_descriptor(memory);
    return false;
}

bool saved_vm_write_names(struct slice names, struct problem *problem)
{
    AUTO_CLOSE int file = create(NAMES_FILE);
    return (file >= 0 && fd_write_all(file, names)) ||
           problem_errno(problem, "cannot write " NAMES_FILE);
}

/* RFC 1035 section 4.1: one question, for an IPv4 address. */
static bool look_up(int resolver, struct slice name, int wait_ms)
{
    AUTO_BUF struct buf query = {0};
    buf_add(&query, SLICE("\0\0\1\0\0\1\0\0\0\0\0\0"));
    while (name.len) {
        struct slice label = slice_take_item(&name, '.');
        buf_add_byte(&query, (char)label.len);
        buf_add(&query, label);
    }
    buf_add(&query, SLICE("\0\0\1\0\1"));
    return send(resolver, buf_slice(&query).at, query.len, 0) > 0 &&
           poll(&(struct pollfd){resolver, POLLIN}, 1, wait_ms) > 0 &&
           recv(resolver, &(char){0}, 1, 0) > 0;
}

static void look_up_all(struct slice names, int first_wait_ms)
{
    const struct sockaddr_in gateway = {
        AF_INET, htons(NETWORK_DNS_PORT), {inet_addr(NETWORK_GATEWAY_V4)}};
    AUTO_CLOSE int resolver = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (connect(resolver, (const struct sockaddr *)&gateway, sizeof gateway) != 0 ||
        !look_up(resolver, slice_take_item(&names, '\n'), first_wait_ms))
        return;
    for (int64_t deadline = clock_ms() + LOOKUPS_MS; names.len && clock_ms() < deadline;)
        if (!look_up(resolver, slice_take_item(&names, '\n'), LOOKUP_MS))
            return;
}

void saved_vm_look_up_names(bool opens_later)
{
    AUTO_BUF struct buf names = {0};
    AUTO_CLOSE int file = open_regular(NAMES_FILE);
    if (file < 0 || !fd_read_all(file, NAMES_BYTES, &names) || !names.len)
        return;
    if (!opens_later) {
        look_up_all(buf_slice(&names), LOOKUP_MS);
    } else if (fork() == 0) {
        closefrom(STDIN_FILENO);
        look_up_all(buf_slice(&names), -1);
        _exit(EXIT_SUCCESS);
    }
}

void saved_vm_remove(void)
{
    UNUSED bool removed = remove_tree(AT_FDCWD, VM_SAVED_DIRECTORY);
}
