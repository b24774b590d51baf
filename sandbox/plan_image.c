#include "sandbox/plan_image.h"

#include "image/image.h"

static bool open_image(struct plan *plan, struct id_map *map, struct problem *problem)
{
    struct image_name name = {plan->spec->image, plan->spec->image_owner};
    if (image_open(name, &plan->image, problem) != IMAGE_FOUND)
        return false;
    *map = plan->image->map;
    if (!plan->user_name)
        plan->user_name = plan->image->config.user[0] ? plan->image->config.user : "0";
    return true;
}

bool plan_choose_system(struct plan *plan, struct problem *problem)
{
    plan->user_name = plan->spec->user;
    if (!plan->spec->image && !plan->spec->user) {
        plan->user = user_choose();
        return true;
    }
    struct id_map map;
    if (!(plan->spec->image ? open_image(plan, &map, problem) : id_map_choose(&map, problem)))
        return false;
    plan->user = user_with_root(&map);
    if (map.kind == ID_MAP_SINGLE) {
        struct problem why;
        id_map_explain_single(&why);
        say("this sandbox has no user but root, so su, sudo and --user will fail, and chown does "
            "nothing; %s",
            why.text);
    }
    return true;
}

static size_t count_words(const char *const *words)
{
    size_t count = 0;
    while (words[count])
        count++;
    return count;
}

static void put_entry_point_first(struct plan *plan)
{
    const struct image_config *config = &plan->image->config;
    const char *const *rest = plan->command[0] ? (const char *const *)plan->command : config->cmd;
    size_t first = count_words(config->entrypoint), more = count_words(rest);
    plan->command = must_have(ARENA_NEW(&plan->arena, char *, first + more + 1));
    memcpy(plan->command, config->entrypoint, first * sizeof *rest);
    memcpy(plan->command + first, rest, more * sizeof *rest);
}

bool plan_apply_image(struct plan *plan, struct problem *problem)
{
    const struct image *image = plan->image;
    if (!image)
        return true;
    if (!plan->spec->workspace && !plan->spec->out) {
        const char *asked = image->config.workdir;
        plan->workspace = must_have(
            (void *)arena_printf(&plan->arena, "%s%s", asked[0] == '/' ? "" : "/", asked).at);
    }
    if (plan->detached && !plan->command[0])
        return true;
    put_entry_point_first(plan);
    return plan->command[0] ||
           problem_set(problem, "%s has no command of its own; name one, after --", image->name);
}
