#include "policy/match/git_path.h"

#include "policy/match/condition.h"

enum access { READS, WRITES, AS_SERVICE_SAYS };

static const struct slice GET[] = {SLICE_INIT("GET"), SLICE_INIT("HEAD")};
static const struct slice POST[] = {SLICE_INIT("POST")};
static const struct slice PUT[] = {SLICE_INIT("PUT")};

static const struct {
    struct slice tail; /* '*' is a whole segment. */
    const struct slice *methods;
    enum access access;
} ENDPOINTS[] = {
    {SLICE_INIT("/info/refs"), GET, AS_SERVICE_SAYS},
    {SLICE_INIT("/git-upload-pack"), POST, READS},
    {SLICE_INIT("/git-upload-archive"), POST, READS},
    {SLICE_INIT("/git-receive-pack"), POST, WRITES},
    {SLICE_INIT("/HEAD"), GET, READS},
    {SLICE_INIT("/objects/*/*"), GET, READS},
    /* Only its body says whether a batch uploads; the git filter reads that. */
    {SLICE_INIT("/info/lfs/objects/batch"), POST, READS},
    {SLICE_INIT("/info/lfs/objects/*"), GET, READS},
    {SLICE_INIT("/info/lfs/objects/*/*"), GET, READS},
    {SLICE_INIT("/info/lfs/locks"), GET, READS},
    {SLICE_INIT("/gitlab-lfs/objects/*"), GET, READS},
    {SLICE_INIT("/info/lfs/objects/*"), PUT, WRITES},
    {SLICE_INIT("/info/lfs/objects/*/*"), PUT, WRITES},
    {SLICE_INIT("/gitlab-lfs/objects/*/*"), PUT, WRITES},
    {SLICE_INIT("/info/lfs/objects/*/verify"), POST, WRITES},
    {SLICE_INIT("/info/lfs/locks/verify"), POST, WRITES},
    {SLICE_INIT("/info/lfs/verify"), POST, WRITES},
};

static bool drop_tail(struct symbols *path, struct slice tail, enum match_mode mode)
{
    size_t len = path->len;
    for (size_t i = tail.len; i--;) {
        if (!len)
            return false;
        if (tail.at[i] == '*') {
            while (len && path->at[len - 1] != SYMBOL_SEPARATOR)
                len--;
            continue;
        }
        uint16_t wanted = tail.at[i] == '/' ? SYMBOL_SEPARATOR : (uint8_t)tail.at[i];
        uint16_t found = path->at[--len];
        if (mode == MATCH_STRICT ? found != wanted : symbol_fold(found) != symbol_fold(wanted))
            return false;
    }
    path->len = len;
    return true;
}

struct symbols git_path_without_suffix(struct symbols repository, enum match_mode mode)
{
    drop_tail(&repository, SLICE(".git"), mode);
    drop_tail(&repository, SLICE("/"), mode); /* A work tree's is served as NAME/.git. */
    return repository;
}

static bool asks_to_push(struct slice query)
{
    static const struct slice values[] = {SLICE_INIT("*receive-pack*")};
    static const struct condition service = {SLICE_INIT("service"), values, COUNT_OF(values)};
    return query_meets(query, (struct conditions){&service, 1}, MATCH_LOOSE);
}

bool git_path_next(struct symbols path, struct slice query, enum match_mode mode, size_t *cursor,
                   struct git_request *request)
{
    while (*cursor < COUNT_OF(ENDPOINTS)) {
        size_t i = (*cursor)++;
        if (!drop_tail(&path, ENDPOINTS[i].tail, mode))
            continue;
        *request = (struct git_request){
            .repository = git_path_without_suffix(path, mode),
            .methods = ENDPOINTS[i].methods,
            .method_count = ENDPOINTS[i].methods == GET ? COUNT_OF(GET) : 1,
            .writes = ENDPOINTS[i].access == WRITES ||
                      (ENDPOINTS[i].access == AS_SERVICE_SAYS && asks_to_push(query)),
        };
        return true;
    }
    return false;
}
