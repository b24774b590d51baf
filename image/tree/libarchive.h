/* libarchive, loaded on first use, since it and all that it needs would slow every other command.
 */
#pragma once

#include "base/problem.h"

#include <archive.h>
#include <archive_entry.h>

// clang-format off
#define LIBARCHIVE_FUNCTIONS(F)                                                                    \
    F(error_string) F(read_new) F(read_free) F(read_open) F(read_open_fd) F(read_next_header)      \
    F(read_data) F(read_data_block) F(read_support_filter_gzip) F(read_support_filter_zstd)        \
    F(read_support_format_raw) F(read_support_format_tar) F(read_support_format_empty)             \
    F(write_new) F(write_free) F(write_open) F(write_close) F(write_header) F(write_data)          \
    F(write_set_format_pax_restricted) F(write_set_options) F(write_set_bytes_in_last_block)       \
    F(entry_new) F(entry_free) F(entry_clear) F(entry_pathname) F(entry_hardlink)                  \
    F(entry_symlink) F(entry_mode) F(entry_uid) F(entry_gid) F(entry_size) F(entry_mtime)          \
    F(entry_mtime_nsec) F(entry_xattr_reset) F(entry_xattr_next) F(entry_xattr_add_entry)          \
    F(entry_copy_pathname) F(entry_copy_hardlink) F(entry_copy_symlink) F(entry_set_mode)          \
    F(entry_set_uid) F(entry_set_gid) F(entry_set_size) F(entry_set_mtime)
// clang-format on

/* Each member is the function archive_MEMBER. */
extern struct libarchive {
#define DECLARE(name) __typeof__(archive_##name) *name; // NOLINT(bugprone-macro-parentheses)
    LIBARCHIVE_FUNCTIONS(DECLARE)
#undef DECLARE
} libarchive;

MUST_USE bool libarchive_load(struct problem *);
const char *libarchive_error(struct archive *); /* Never NULL. */
