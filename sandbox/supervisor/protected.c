/* Which of the host's paths a sandbox must not read or change, among those that it is shown. */
#include "base/user_directory.h"
#include "sandbox/fs/secret_files.h"
#include "sandbox/supervisor/state.h"

#include <unistd.h>

/* They hold other sandboxes' work, and the sockets that control them. */
static void hide_own_directories(struct buf *masks, const struct plan *plan)
{
    struct problem ignored;
    AUTO_FREE char *data = user_data_directory(&ignored);
    AUTO_FREE char *sockets = user_socket_directory(&ignored);
    if (data)
        masks_hide_directory(masks, plan, data);
    if (sockets)
        masks_hide_directory(masks, plan, sockets);
}

static bool list_private(struct supervisor *s, const struct plan *plan, json_t *attached,
                         struct buf *masks, struct problem *problem)
{
    json_t *hidden = json_object_get(attached, "hidden");
    hide_own_directories(masks, plan);
    for (const struct sandbox_path *given = plan->spec->hidden; given; given = given->next)
        masks_hide(masks, plan, given->path);
    for (size_t i = 0; i < s->launch->private_file_count; i++)
        masks_hide(masks, plan, s->launch->private_files[i]);
    for (size_t i = 0; i < json_array_size(hidden); i++)
        if (json_is_string(json_array_get(hidden, i)))
            masks_hide(masks, plan, json_string_value(json_array_get(hidden, i)));
    return !masks->failed || problem_set(problem, "out of memory");
}

/* In the end, --out or the workspace is written to as a write-through workspace would be. */
static bool list_kept(struct supervisor *s, json_t *attached, struct problem *problem)
{
    char path[PATH_MAX];
    const char *out = s->plan.spec->out;
    if (!out && !s->workspace.folder)
        return true;
    if (!realpath(out ? out : s->plan.workspace, path))
        return problem_errno(problem, "cannot find %s", out ? out : s->plan.workspace);
    struct plan through = s->plan;
    through.shares =
        &(struct share){.source = path, .target = s->plan.workspace, .kind = SHARE_WRITABLE};
    through.share_count = 1;
    struct buf *masks = &s->workspace.masks;
    git_list_masks(&through, masks);
    return list_private(s, &through, attached, masks, problem) && workspace_describe(s, problem);
}

bool protected_list(struct supervisor *s, json_t *attached, struct problem *problem)
{
    struct buf *masks = &s->jail.masks.list;
    for (const struct sandbox_path *given = s->plan.spec->hidden; given; given = given->next)
        if (access(given->path, F_OK) != 0)
            say("there is no %s to hide", given->path);
    masks_pin_shares(masks, &s->plan);
    buf_add(masks, buf_slice(&s->git.masks));
    if (!list_private(s, &s->plan, attached, masks, problem) ||
        !secret_files_hide(masks, &s->plan, json_object_get(attached, "secret_files"), problem))
        return false;
    masks_hide_caller(masks, &s->plan);
    if (masks->failed)
        return problem_set(problem, "out of memory");
    return list_kept(s, attached, problem);
}
