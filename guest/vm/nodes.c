#include "guest/vm/nodes.h"

#include "base/file.h"
#include "guest/vm/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <search.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define TABLES_FILE VM_SAVED_DIRECTORY "/files"
#define REMOVED_FORMAT VM_SAVED_DIRECTORY "/removed-%u"

struct handle {
    struct node *node; /* NULL if the number is free. */
    int fd;            /* -1 if a restore did not find the file. */
    int flags;
};

static struct node *nodes[MAX_NODES];
static struct handle handles[MAX_HANDLES];
/* No number below these is free. */
static uint32_t next_node = FUSE_ROOT_ID, next_handle = 1;
static uint32_t highest_node;
static void *by_name; /* A tsearch tree of the nodes that have a parent. */

static int compare(const void *left, const void *right)
{
    const struct node *a = left, *b = right;
    if (a->parent != b->parent)
        return a->parent->id < b->parent->id ? -1 : 1;
    return strcmp(a->name, b->name);
}

static struct node *make(uint32_t id, mode_t type)
{
    struct node *node = nodes[id] = must_calloc(1, sizeof *node);
    *node = (struct node){.id = id, .type = type, .removed = -1};
    highest_node = GREATER(highest_node, id);
    return node;
}

static void attach(struct node *node, struct node *parent, const char *name)
{
    node->parent = parent;
    node->name = must_have(strdup(name));
    parent->children++;
    must_have(tsearch(node, &by_name, compare));
}

/* Returns the parent that it had. */
static struct node *drop_name(struct node *node)
{
    struct node *parent = node->parent;
    if (!parent)
        return NULL;
    tdelete(node, &by_name, compare);
    parent->children--;
    free(node->name);
    node->name = NULL;
    node->parent = NULL;
    return parent;
}

static void free_if_unused(struct node *node)
{
    while (node && node->id != FUSE_ROOT_ID && !node->lookups && !node->children &&
           !node->handles) {
        struct node *parent = drop_name(node);
        nodes[node->id] = NULL;
        next_node = LESSER(next_node, node->id);
        close_descriptor(&node->removed);
        free(node);
        node = parent;
    }
}

void nodes_start(void)
{
    make(FUSE_ROOT_ID, S_IFDIR);
}

struct node *node_find(uint64_t id)
{
    errno = ESTALE;
    return id < MAX_NODES ? nodes[id] : NULL;
}

struct node *node_child(const struct node *parent, const char *name)
{
    const struct node key = {.parent = (struct node *)parent, .name = (char *)name};
    struct node **found = tfind(&key, &by_name, compare);
    return found ? *found : NULL;
}

struct node *node_look_up(struct node *parent, const char *name, mode_t type)
{
    struct node *node = node_child(parent, name);
    if (node && node->type != type) { /* It has been replaced on the host. */
        drop_name(node);
        node = NULL;
    }
    if (!node) {
        while (next_node < MAX_NODES && nodes[next_node])
            next_node++;
        if (next_node == MAX_NODES) {
            errno = ENFILE;
            return NULL;
        }
        attach(node = make(next_node, type), parent, name);
    }
    node->lookups++;
    return node;
}

void node_forget(struct node *node, uint64_t lookups)
{
    node->lookups -= LESSER(lookups, node->lookups);
    free_if_unused(node);
}

static bool prepend(char *path, size_t *start, const char *name)
{
    size_t len = strlen(name);
    if (len >= *start) {
        errno = ENAMETOOLONG;
        return false;
    }
    *start -= len + 1;
    path[*start] = '/';
    memcpy(path + *start + 1, name, len); // NOLINT(bugprone-not-null-terminated-result)
    return true;
}

bool node_path(const struct node *node, const char *name, char path[PATH_MAX])
{
    if (node->removed >= 0 && !name)
        return snprintf(path, PATH_MAX, "/proc/self/fd/%d", node->removed) > 0;
    size_t start = PATH_MAX - 1;
    path[start] = '\0';
    if ((name || node->id == FUSE_ROOT_ID) && !prepend(path, &start, name ? name : ""))
        return false;
    for (; node->parent; node = node->parent)
        if (!prepend(path, &start, node->name))
            return false;
    memmove(path, path + start, PATH_MAX - start);
    errno = ENOENT;
    return node->id == FUSE_ROOT_ID;
}

int node_hold(const struct node *node)
{
    char path[PATH_MAX];
    return node && node->handles && node->type == S_IFREG && node_path(node, NULL, path)
               ? open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC)
               : -1;
}

void node_detach(struct node *node, int *held)
{
    if (!node)
        return;
    drop_name(node);
    node->removed = *held;
    *held = -1;
}

void node_move(struct node *node, struct node *parent, const char *name)
{
    if (!node)
        return;
    drop_name(node);
    attach(node, parent, name);
}

void node_exchange(struct node *a, struct node *b)
{
    AUTO_FREE char *a_name = must_have(strdup(a->name));
    AUTO_FREE char *b_name = must_have(strdup(b->name));
    struct node *a_parent = drop_name(a), *b_parent = drop_name(b);
    attach(a, b_parent, b_name);
    attach(b, a_parent, a_name);
}

uint32_t handle_add(struct node *node, int fd, int flags)
{
    while (next_handle < MAX_HANDLES && handles[next_handle].node)
        next_handle++;
    if (next_handle == MAX_HANDLES) {
        close(fd);
        errno = ENFILE;
        return 0;
    }
    handles[next_handle] = (struct handle){node, fd, flags};
    node->handles++;
    return next_handle;
}

int handle_descriptor(uint64_t id)
{
    errno = EBADF;
    return id < MAX_HANDLES && handles[id].node ? handles[id].fd : -1;
}

void handle_close(uint64_t id)
{
    if (id >= MAX_HANDLES || !handles[id].node)
        return;
    struct node *node = handles[id].node;
    close_descriptor(&handles[id].fd);
    handles[id].node = NULL;
    next_handle = LESSER(next_handle, (uint32_t)id);
    node->handles--;
    free_if_unused(node);
}

/* The saved tables are records: every node, then every name, then every handle. */
enum record_kind { RECORD_NODE, RECORD_NAME, RECORD_HANDLE };
struct record {
    uint32_t kind, id;
    uint32_t other; /* Whether a node is a removed file; a name's parent; a handle's node. */
    uint32_t value; /* A node's type; the bytes of the name that follows; a handle's flags. */
    uint64_t lookups;
};

static void add_record(struct buf *out, struct record record)
{
    buf_add(out, (struct slice){(const char *)&record, sizeof record});
}

static bool save_removed(const struct node *node)
{
    char from[PATH_MAX], to[PATH_MAX];
    snprintf(to, sizeof to, REMOVED_FORMAT, node->id);
    AUTO_CLOSE int source = node_path(node, NULL, from) ? open(from, O_RDONLY | O_CLOEXEC) : -1;
    AUTO_CLOSE int copy = open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    struct stat status;
    if (copy < 0 || fstat(source, &status) != 0)
        return false;
    ssize_t sent;
    while ((sent = sendfile(copy, source, NULL, INT_MAX)) > 0)
        continue;
    return sent == 0 && fchown(copy, status.st_uid, status.st_gid) == 0 &&
           fchmod(copy, status.st_mode & 0777) == 0;
}

bool nodes_save(void)
{
    AUTO_BUF struct buf out = {0};
    for (uint32_t id = FUSE_ROOT_ID + 1; id <= highest_node; id++) {
        const struct node *node = nodes[id];
        if (!node)
            continue;
        if (node->removed >= 0 && !save_removed(node))
            return false;
        add_record(&out,
                   (struct record){RECORD_NODE, id, node->removed >= 0, node->type, node->lookups});
    }
    for (uint32_t id = FUSE_ROOT_ID + 1; id <= highest_node; id++) {
        const struct node *node = nodes[id];
        if (!node || !node->parent)
            continue;
        add_record(
            &out, (struct record){RECORD_NAME, id, node->parent->id, (uint32_t)strlen(node->name)});
        buf_add_text(&out, node->name);
    }
    for (uint32_t id = 1; id < MAX_HANDLES; id++)
        if (handles[id].node)
            add_record(&out, (struct record){RECORD_HANDLE, id, handles[id].node->id,
                                             (uint32_t)handles[id].flags});
    AUTO_CLOSE int file = open(TABLES_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return file >= 0 && !out.failed && fd_write_all(file, buf_slice(&out));
}

static bool load_node(const struct record *record)
{
    if (!record->id || record->id >= MAX_NODES || nodes[record->id])
        return false;
    struct node *node = make(record->id, record->value);
    node->lookups = record->lookups;
    if (!record->other)
        return true;
    char path[PATH_MAX];
    snprintf(path, sizeof path, REMOVED_FORMAT, node->id);
    node->removed = open(path, O_RDWR | O_CLOEXEC);
    return node->removed >= 0 && unlink(path) == 0;
}

static bool load_name(const struct record *record, struct slice *rest)
{
    struct node *node = node_find(record->id), *parent = node_find(record->other);
    struct slice bytes;
    char name[NAME_MAX + 1];
    if (!node || !parent || node->parent || node->id == FUSE_ROOT_ID ||
        !slice_take(rest, record->value, &bytes) || !slice_to_text(bytes, name, sizeof name) ||
        node_child(parent, name))
        return false;
    attach(node, parent, name);
    return true;
}

/* A file that the snapshot lacks, such as one in a workspace, gives EBADF when it is used. */
static bool load_handle(const struct record *record)
{
    struct node *node = node_find(record->other);
    if (!node || !record->id || record->id >= MAX_HANDLES || handles[record->id].node)
        return false;
    char path[PATH_MAX];
    int flags = (int)record->value & (O_ACCMODE | O_DIRECTORY);
    int fd = node_path(node, NULL, path) ? open(path, flags | O_NONBLOCK | O_CLOEXEC) : -1;
    handles[record->id] = (struct handle){node, fd, flags};
    node->handles++;
    return true;
}

bool nodes_load(void)
{
    AUTO_BUF struct buf saved = {0};
    AUTO_CLOSE int file = open(TABLES_FILE, O_RDONLY | O_CLOEXEC);
    if (file < 0 || !fd_read_all(file, (size_t)MAX_NODES * 2 * NAME_MAX, &saved))
        return false;
    struct slice rest = buf_slice(&saved), bytes;
    struct record record;
    bool loaded = true;
    while (loaded && slice_take(&rest, sizeof record, &bytes)) {
        memcpy(&record, bytes.at, sizeof record);
        loaded = record.kind == RECORD_NODE   ? load_node(&record)
                 : record.kind == RECORD_NAME ? load_name(&record, &rest)
                                              : load_handle(&record);
    }
    errno = EBADMSG;
    return loaded && !rest.len;
}
