#include "sandbox/runtime/microvm/memory.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum { PAGE_BYTES = 4 * KIB, BATCH_PAGES = 256, MAPS_BYTES = 16 * MIB, PROC_PATH_BYTES = 64 };
/* Bits of an entry: see Documentation/admin-guide/mm/pagemap.rst in Linux. */
enum { BIT_OF_FILE = 61, BIT_SWAPPED = 62, BIT_PRESENT = 63 };

bool memory_copy_file(int from, int to)
{
    for (off_t at = 0, end; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        if ((end = lseek(from, at, SEEK_HOLE)) < 0 || lseek(to, at, SEEK_SET) < 0)
            return false;
        while (at < end)
            if (sendfile(to, from, &at, (size_t)(end - at)) <= 0)
                return false;
    }
    return errno == ENXIO;
}

static int open_in_proc(pid_t process, const char *name)
{
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)process, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static bool find_mapping(pid_t process, const char *path, uint64_t bytes, uint64_t *start)
{
    AUTO_BUF struct buf maps = {0};
    AUTO_CLOSE int file = open_in_proc(process, "maps");
    if (file < 0 || !fd_read_all(file, MAPS_BYTES, &maps))
        return false;
    for (struct slice rest = slice_of(buf_text(&maps)); rest.len;) {
        struct slice line = slice_take_item(&rest, '\n');
        char *dash;
        *start = strtoull(line.at, &dash, 16);
        if (slice_find(line, slice_of(path)) < line.len && *dash == '-' &&
            strtoull(dash + 1, NULL, 16) - *start == bytes)
            return true;
    }
    errno = ENOENT;
    return false;
}

/* A page of a private mapping stops being the file's when it is first written. */
static bool is_written(uint64_t entry)
{
    return (entry >> BIT_PRESENT & 1 || entry >> BIT_SWAPPED & 1) && !(entry >> BIT_OF_FILE & 1);
}

static bool copy_pages(int from, uint64_t start, uint64_t offset, size_t count, int to)
{
    static char pages[BATCH_PAGES * PAGE_BYTES];
    size_t len = count * PAGE_BYTES;
    errno = EIO;
    return pread(from, pages, len, (off_t)(start + offset)) == (ssize_t)len &&
           lseek(to, (off_t)offset, SEEK_SET) >= 0 && fd_write_all(to, (struct slice){pages, len});
}

bool memory_copy_written(pid_t vmm, const char *path, uint64_t bytes, int to)
{
    _Static_assert(MIB % (BATCH_PAGES * PAGE_BYTES) == 0, "a VM's memory is whole batches");
    AUTO_CLOSE int map = open_in_proc(vmm, "pagemap");
    AUTO_CLOSE int from = open_in_proc(vmm, "mem");
    uint64_t start, entries[BATCH_PAGES];
    if (map < 0 || from < 0 || !find_mapping(vmm, path, bytes, &start))
        return false;
    for (uint64_t offset = 0; offset < bytes; offset += (uint64_t)BATCH_PAGES * PAGE_BYTES) {
        errno = EIO;
        if (pread(map, entries, sizeof entries,
                  (off_t)((start + offset) / PAGE_BYTES * sizeof *entries)) != sizeof entries)
            return false;
        for (size_t first = 0, end; first < BATCH_PAGES; first = end + 1) {
            for (end = first; end < BATCH_PAGES && is_written(entries[end]);)
                end++;
            if (end > first &&
                !copy_pages(from, start, offset + first * PAGE_BYTES, end - first, to))
                return false;
        }
    }
    return true;
}
