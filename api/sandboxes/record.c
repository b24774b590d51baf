#include "api/sandboxes/record.h"

#include "api/http/members.h"
#include "base/file.h"
#include "base/remove_tree.h"
#include "guest/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static char *path_of(const struct api *api, const char *folder, const char *id, const char *suffix)
{
    char *path;
    return must_have(asprintf(&path, "%s/%s/%s%s", api->directory, folder, id, suffix) < 0 ? NULL
                                                                                           : path);
}

void record_set(struct api_sandbox *sandbox, const char *member, json_t *value)
{
    json_object_set_new(sandbox->record, member, must_have(value));
}

bool record_write(const struct api_sandbox *sandbox, enum record_durability durability,
                  struct problem *problem)
{
    AUTO_FREE char *text = must_have(json_dumps(sandbox->record, JSON_COMPACT));
    AUTO_FREE char *path = path_of(sandbox->api, "sandboxes", sandbox->id, ".json");
    if (durability == RECORD_DURABLE)
        return file_write(path, slice_of(text), 0600, FILE_REPLACE, problem);
    AUTO_FREE char *draft = path_of(sandbox->api, "sandboxes", sandbox->id, ".new");
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && fd_write_all(fd, slice_of(text)) && rename(draft, path) == 0)
        return true;
    problem_errno(problem, "cannot write %s", path);
    unlink(draft);
    return false;
}

void record_remove(const struct api *api, const char *id)
{
    AUTO_FREE char *path = path_of(api, "sandboxes", id, ".json");
    unlink(path);
}

char *saved_files_path(const struct api *api, const char *id)
{
    return path_of(api, "saved", id, "");
}

bool saved_files_exist(const struct api *api, const char *id)
{
    AUTO_FREE char *path = saved_files_path(api, id);
    return access(path, F_OK) == 0;
}

void saved_files_remove(const struct api *api, const char *id)
{
    AUTO_FREE char *path = saved_files_path(api, id);
    if (!remove_tree(AT_FDCWD, path))
        say("cannot remove %s: %s", path, strerror(errno));
}

void contents_new_id(char id[CONTENTS_ID_BYTES + 1])
{
    AUTO_BUF struct buf random = {0};
    api_random_hex(&random, CONTENTS_ID_BYTES / 2);
    snprintf(id, CONTENTS_ID_BYTES + 1, "c%.*s", CONTENTS_ID_BYTES - 1, buf_text(&random));
}

char *contents_path(const struct api *api, const char *id)
{
    return path_of(api, "contents", id, "");
}

static bool list_folder(const struct api *api, const char *name, struct buf *names,
                        struct problem *problem)
{
    AUTO_FREE char *folder = path_join(api->directory, name);
    return directory_make(folder, 0700, problem) &&
           (guest_directory_names(AT_FDCWD, folder, names) ||
            problem_errno(problem, "cannot read %s", folder));
}

static void read_record(const struct api *api, const char *name, json_t *records)
{
    AUTO_FREE char *path = path_of(api, "sandboxes", name, "");
    AUTO_BUF struct buf text = {0};
    struct problem ignored;
    if (!slice_ends(slice_of(name), SLICE(".json"))) {
        unlink(path); /* A draft. */
        return;
    }
    json_t *record = file_read(path, RECORD_BYTES, &text, &ignored)
                         ? json_loads(buf_text(&text), 0, NULL)
                         : NULL;
    const char *id = json_text(record, "id");
    if (json_count(record, "version", 0) == RECORD_VERSION && strlen(id) == API_ID_BYTES &&
        slice_starts(slice_of(name), slice_of(id)))
        json_array_append(records, record);
    else
        say("warning: %s is damaged or from a later yett, and is left as it is", path);
    json_decref(record);
}

json_t *records_read(const struct api *api, struct problem *problem)
{
    AUTO_BUF struct buf names = {0};
    AUTO_BUF struct buf saved = {0};
    if (!list_folder(api, "sandboxes", &names, problem) ||
        !list_folder(api, "saved", &saved, problem))
        return NULL;
    json_t *records = must_have(json_array());
    const char *name;
    for (struct slice rest = buf_slice(&names); (name = guest_list_take(&rest));)
        read_record(api, name, records);
    for (struct slice rest = buf_slice(&saved); (name = guest_list_take(&rest));) {
        AUTO_FREE char *record = path_of(api, "sandboxes", name, ".json");
        if (access(record, F_OK) != 0 && errno == ENOENT)
            saved_files_remove(api, name);
    }
    return records;
}

static json_t *list_or_empty(const json_t *network, const char *name)
{
    json_t *list = json_object_get(network, name);
    return list ? json_incref(list) : json_array();
}

static json_t *list_headers(json_t *rules)
{
    json_t *list = json_array();
    for (void *host = json_object_iter(rules); host; host = json_object_iter_next(rules, host)) {
        json_t *items = json_object_iter_value(host);
        for (size_t i = 0; i < json_array_size(items); i++) {
            json_t *all =
                json_object_get(json_object_get(json_array_get(items, i), "transform"), "headers");
            for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at))
                json_array_append_new(
                    list, must_have(json_pack("{ss ss sO}", "host", json_object_iter_key(host),
                                              "name", json_object_iter_key(at), "value",
                                              json_object_iter_value(at))));
        }
    }
    return list;
}

json_t *record_rules(const json_t *record)
{
    const json_t *network = json_object_get(record, "network");
    json_t *allow = list_or_empty(network, "allowOut"), *deny = list_or_empty(network, "denyOut");
    /* With nothing denied, a list of allowed destinations can only mean "no others". */
    bool only_allowed = json_array_size(allow) && !json_array_size(deny);
    bool internet = json_flag(record, "internet", true) && !only_allowed;
    return must_have(json_pack("{ss so so so sb so}", "op", "narrow", "headers",
                               list_headers(json_object_get(network, "rules")), "allow", allow,
                               "deny", deny, "internet", internet, "by",
                               json_sprintf("API key %s", json_text(record, "owner"))));
}
