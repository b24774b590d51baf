#include "image/tree/tar_reader.h"

#include "image/format/limits.h"

#include <errno.h>
#include <unistd.h>

enum { BLOCK_BYTES = 128 * KIB };

enum compression compression_of(int fd)
{
    unsigned char magic[4];
    if (pread(fd, magic, sizeof magic, 0) != sizeof magic)
        return COMPRESSION_NONE;
    if (memcmp(magic, "\x1f\x8b\x08", 3) == 0)
        return COMPRESSION_GZIP;
    bool skippable_frame = magic[0] >> 4 == 5 && memcmp(magic + 1, "\x2a\x4d\x18", 3) == 0;
    return skippable_frame || memcmp(magic, "\x28\xb5\x2f\xfd", 4) == 0 ? COMPRESSION_ZSTD
                                                                        : COMPRESSION_NONE;
}

static la_ssize_t read_block(struct archive *tar UNUSED, void *owner, const void **block)
{
    struct tar_reader *reader = owner;
    ssize_t len = reader->decompressor
                      ? libarchive.read_data(reader->decompressor, reader->block, BLOCK_BYTES)
                      : read(reader->fd, reader->block, BLOCK_BYTES);
    if (len < 0) {
        reader->failure =
            reader->decompressor ? libarchive_error(reader->decompressor) : strerror(errno);
        return ARCHIVE_FATAL;
    }
    hasher_add(&reader->hasher, (struct slice){reader->block, (size_t)len});
    *block = reader->block;
    return reader->hasher.bytes > LAYER_BYTES ? ARCHIVE_FATAL : len;
}

static bool open_decompressor(struct tar_reader *reader, enum compression compression)
{
    struct archive *raw = reader->decompressor = must_have(libarchive.read_new());
    struct archive_entry *only;
    /* Any other result means that libarchive would run an outside program. */
    int support = compression == COMPRESSION_GZIP ? libarchive.read_support_filter_gzip(raw)
                                                  : libarchive.read_support_filter_zstd(raw);
    return support == ARCHIVE_OK && libarchive.read_support_format_raw(raw) == ARCHIVE_OK &&
           libarchive.read_open_fd(raw, reader->fd, BLOCK_BYTES) == ARCHIVE_OK &&
           libarchive.read_next_header(raw, &only) == ARCHIVE_OK;
}

bool tar_reader_open(struct tar_reader *reader, int fd, struct problem *problem)
{
    if (!libarchive_load(problem))
        return false;
    if (lseek(fd, 0, SEEK_SET) != 0)
        return problem_errno(problem, "cannot read the archive");
    reader->fd = fd;
    reader->block = must_have(malloc(BLOCK_BYTES));
    hasher_start(&reader->hasher);
    enum compression compression = compression_of(fd);
    if (compression != COMPRESSION_NONE && !open_decompressor(reader, compression))
        return problem_set(problem, "cannot decompress it: %s",
                           libarchive_error(reader->decompressor));
    reader->tar = must_have(libarchive.read_new());
    libarchive.read_support_format_tar(reader->tar);
    libarchive.read_support_format_empty(reader->tar);
    return libarchive.read_open(reader->tar, reader, NULL, read_block, NULL) == ARCHIVE_OK ||
           tar_reader_explain(reader, problem);
}

bool tar_reader_explain(struct tar_reader *reader, struct problem *problem)
{
    if (reader->hasher.bytes > LAYER_BYTES)
        return problem_set(problem, "it unpacks to more than the limit of %d GiB", LAYER_GIB);
    return problem_set(problem, "it is not a whole tar archive, plain or with gzip or zstd: %s",
                       reader->failure ? reader->failure : libarchive_error(reader->tar));
}

bool tar_reader_next(struct tar_reader *reader, struct archive_entry **entry,
                     struct problem *problem)
{
    /* In the C locale a name that is not ASCII gets a warning, and keeps its bytes. */
    int status = libarchive.read_next_header(reader->tar, entry);
    if (status == ARCHIVE_EOF)
        *entry = NULL;
    return status == ARCHIVE_OK || status == ARCHIVE_WARN || status == ARCHIVE_EOF ||
           tar_reader_explain(reader, problem);
}

bool tar_reader_finish(struct tar_reader *reader, char diff_id[DIGEST_BYTES],
                       struct problem *problem)
{
    const void *block;
    for (la_ssize_t len; (len = read_block(NULL, reader, &block)) != 0;)
        if (len < 0)
            return tar_reader_explain(reader, problem);
    hasher_finish(&reader->hasher, diff_id);
    return true;
}

void tar_reader_close(struct tar_reader *reader)
{
    if (reader->tar)
        libarchive.read_free(reader->tar);
    if (reader->decompressor)
        libarchive.read_free(reader->decompressor);
    free(reader->block);
}
