/* A sandbox's private git directories, on disk in the folder `git` of its kept changes:
 *
 *   about       GIT_KEPT_FORMAT, the sandbox's id and the owner of its locks; then the work trees
 * and the protected paths of struct git_carry, each after a letter of enum git_record N/about     a
 * store or a tree, with its host path; for a store, its checkouts N/private/  what the sandbox has
 * in that path's place N/base/     for a store: see store.h
 *
 * A tree stands in for the empty directory of a submodule, where a `.git` must not appear on the
 * host. Each record ends with a NUL. */
#pragma once

#include "sandbox/git/store.h"

#define GIT_KEPT_FOLDER "git"
#define GIT_KEPT_FORMAT "yett-git 1"

enum git_record {
    RECORD_WORK_TREE = 'w',
    RECORD_PROTECTED = 'p',
    RECORD_STORE = 's',
    RECORD_TREE = 't',
    RECORD_CHECKOUT = 'c', /* Its directory; its work tree follows. */
    RECORD_LIVE = 'l',     /* It is written through, and not part of a copy-on-write workspace. */
};

struct git_item {
    char name[sizeof "4294967295"];
    struct buf about;
    bool is_tree, live, removed;
    struct git_store store; /* A tree uses only `path` and `private`. */
};

/* A zeroed one can be freed. */
struct git_kept {
    char *path;
    int folder;
    struct buf about;
    struct git_carry carry;
    struct git_item *items;
    size_t count;
};

/* `changes` is the path of the folder's parent. Without such a folder there are no items. Waits for
 * any other process that has it open. False, after saying why, if it cannot be read. */
MUST_USE bool git_kept_open(struct git_kept *, const char *changes);
void git_kept_free(struct git_kept *);

/* Once the sandbox is gone: carries the live items or the others, and says whatever it cannot
 * carry. Removes them if all went well. It can be killed at any point, and called again. */
enum git_outcome git_kept_carry(struct git_kept *, bool live);
/* For the items that are not live: adds words such as "2 new commits, 1 changed ref", or removes
 * them if the sandbox has changed nothing there. */
void git_kept_describe(struct git_kept *, struct buf *words);

bool git_kept_exists(const char *changes);
/* For `yett apply`, after the files: all items. */
enum git_outcome git_kept_apply(const char *changes);
