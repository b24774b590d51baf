/* Reads a tar that may be compressed, and hashes it as it is once decompressed. */
#pragma once

#include "image/format/digest.h"
#include "image/tree/libarchive.h"

enum compression { COMPRESSION_NONE, COMPRESSION_GZIP, COMPRESSION_ZSTD };

/* By a file's first bytes, since media types are often wrong. */
enum compression compression_of(int fd);

struct tar_reader {
    struct archive *tar; /* For reading an entry's data. */
    struct archive *decompressor;
    int fd;
    char *block;
    struct hasher hasher;
    const char *failure; /* Of what lies beneath the tar. */
};

#define AUTO_TAR_READER CLEANUP(tar_reader_close)

/* Borrows the file, and reads it from its start. The reader must be zeroed, and must not move. */
MUST_USE bool tar_reader_open(struct tar_reader *, int fd, struct problem *);
/* At the end, `entry` is NULL. */
MUST_USE bool tar_reader_next(struct tar_reader *, struct archive_entry **entry, struct problem *);
/* Reads whatever follows the last entry. */
MUST_USE bool tar_reader_finish(struct tar_reader *, char diff_id[DIGEST_BYTES], struct problem *);
bool tar_reader_explain(struct tar_reader *, struct problem *); /* Returns false. */
void tar_reader_close(struct tar_reader *);
