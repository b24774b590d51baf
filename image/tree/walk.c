#include "image/tree/walk.h"

#include "base/arena.h"
#include "base/buf.h"
#include "base/table.h"
#include "image/format/limits.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>

struct linked_file {
    struct table_entry entry;
    ino_t inode;
    const char *path;
};

struct walker {
    const struct walk *walk;
    struct problem *problem;
    char path[PATH_MAX];
    struct table linked_files;
    struct arena arena;
};

static const char *earlier_link(struct walker *w, ino_t inode)
{
    struct table_entry *found =
        table_find(&w->linked_files, (struct slice){(const char *)&inode, sizeof inode});
    if (found)
        return CONTAINER_OF(found, struct linked_file, entry)->path;
    struct linked_file *file = must_have(ARENA_NEW(&w->arena, struct linked_file, 1));
    file->inode = inode;
    file->path = must_have((char *)arena_copy(&w->arena, slice_of(w->path)).at);
    struct slice key = {(const char *)&file->inode, sizeof inode};
    must_have(table_add(&w->linked_files, &file->entry, key) ? file : NULL);
    return NULL;
}

static bool is_left_out(const struct walker *w, size_t depth)
{
    if (depth == 0 && w->walk->apart &&
        (strcmp(w->walk->apart, w->path) == 0) != w->walk->only_apart)
        return true;
    for (const char *const *path = w->walk->leave_out; path && *path; path++)
        if (**path == '/' && strcmp(*path + 1, w->path) == 0)
            return true;
    return false;
}

static bool failed(struct walker *w)
{
    return problem_errno(w->problem, "/%.*s", NAME_MAX, w->path);
}

static bool walk_directory(struct walker *w, int directory, size_t depth);

static bool walk_entry(struct walker *w, int directory, const char *name, size_t depth)
{
    const struct walk *walk = w->walk;
    struct walk_entry entry = {directory, name, w->path, depth};
    if (fstatat(directory, name, &entry.status, AT_SYMLINK_NOFOLLOW) != 0)
        return failed(w);
    mode_t type = entry.status.st_mode & S_IFMT;
    if (type == S_IFSOCK || type == S_IFBLK || (type == S_IFCHR && entry.status.st_rdev != 0))
        return true;
    if (depth >= TREE_DEPTH)
        return problem_set(w->problem, "/%.*s... is deeper than the limit of %d directories",
                           NAME_MAX, w->path, TREE_DEPTH);
    if (type != S_IFDIR && type != S_IFCHR && entry.status.st_nlink > 1)
        entry.same_as = earlier_link(w, entry.status.st_ino);
    uint64_t bytes = type == S_IFREG && !entry.same_as ? (uint64_t)entry.status.st_size : 0;
    if (!tree_usage_add(walk->usage, bytes, w->problem))
        return false;
    if (type != S_IFDIR)
        return walk->visit(walk->context, &entry) || failed(w);

    AUTO_CLOSE int inside = node_open(directory, name, O_RDONLY | O_DIRECTORY);
    entry.opaque = inside >= 0 && node_is_opaque(inside);
    if (inside < 0 || !walk->visit(walk->context, &entry))
        return failed(w);
    return walk_directory(w, inside, depth + 1) &&
           (!walk->leave || walk->leave(walk->context, &entry) || failed(w));
}

static int is_not_dots(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static bool walk_directory(struct walker *w, int directory, size_t depth)
{
    struct dirent **entries;
    int count = scandirat(directory, ".", &entries, is_not_dots, alphasort);
    if (count < 0)
        return failed(w);
    size_t len = strlen(w->path), room = sizeof w->path - len;
    bool done = true;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (done && (size_t)snprintf(w->path + len, room, "%s%s", len ? "/" : "", name) >= room)
            done = problem_set(w->problem, "/%.*s... is longer than %d bytes", NAME_MAX, w->path,
                               PATH_MAX - 1);
        done = done && (is_left_out(w, depth) || walk_entry(w, directory, name, depth));
        free(entries[i]);
    }
    free(entries);
    w->path[len] = '\0';
    return done;
}

bool walk_tree(const struct walk *walk, int top, struct problem *problem)
{
    struct walker w = {walk, problem};
    bool done = walk_directory(&w, top, 0);
    table_free(&w.linked_files);
    arena_free(&w.arena);
    return done;
}
