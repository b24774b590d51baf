#include "base/clock.h"
#include "base/encoding.h"
#include "base/file.h"
#include "cli/command.h"
#include "cli/image_pull.h"
#include "image/format/digest.h"
#include "image/format/reference.h"
#include "image/transfer.h"
#include "policy/policy.h"

#include <inttypes.h>
#include <unistd.h>

enum { EXIT_FAILED = 1 };

static bool transfer(const struct arguments *arguments, struct problem *problem)
{
    const char *path = argument(arguments, "policy");
    AUTO_POLICY const struct policy *policy = path ? policy_load(path, problem) : NULL;
    struct transfer_flags flags = {policy, argument(arguments, "quiet") != NULL,
                                   argument(arguments, "plain-http") != NULL};
    if (path && !policy)
        return false;
    if (strcmp(arguments->words[0], "pull") == 0)
        return image_command_pull(arguments->words[1], &flags, problem);
    return image_command_push(arguments->words[1], arguments->words[arguments->word_count - 1],
                              &flags, problem);
}

static bool import(const struct arguments *arguments, struct problem *problem)
{
    return image_import(arguments->words[1], (struct image_name){arguments->words[2]}, problem);
}

static void print_row(void *context UNUSED, const struct image *image)
{
    char stored[RFC3339_BYTES];
    rfc3339_format(image->stored_ms, stored);
    printf("%.*s  %.10s  %6zu  %7.1f MiB  %s\n", IMAGE_SHORT_ID_DIGITS, digest_hex(image->id),
           stored, image->layer_count, (double)image->bytes / MIB, reference_shorten(image->name));
}

static void print_json(void *context UNUSED, const struct image *image)
{
    AUTO_BUF struct buf line = {0};
    char stored[RFC3339_BYTES];
    rfc3339_format(image->stored_ms, stored);
    buf_printf(&line, "{\"name\":\"%s\",\"id\":\"%s\",\"stored\":\"%.*s\",\"bytes\":%" PRIu64,
               image->name, image->id, RFC3339_BYTES, stored, image->bytes);
    buf_add_text(&line, ",\"layers\":[");
    for (size_t i = 0; i < image->layer_count; i++) {
        AUTO_FREE char *path = path_join(image->layer_directory, image->layers[i]);
        buf_add_text(&line, i ? "," : "");
        json_quote(&line, slice_of(path));
    }
    printf("%s]}\n", buf_text(&line));
}

static bool list(const struct arguments *arguments, struct problem *problem)
{
    bool json = argument(arguments, "json") != NULL;
    if (!json)
        printf("%-12s  %-10s  %6s  %11s  %s\n", "ID", "STORED", "LAYERS", "SIZE", "NAME");
    return image_list(NULL, false, json ? print_json : print_row, NULL, problem);
}

/* Goes on after a failure, and leaves the last one to be reported. */
static bool remove_images(const struct arguments *arguments, struct problem *problem)
{
    bool done = true;
    for (size_t i = 1; i < arguments->word_count; i++) {
        struct problem latest;
        AUTO_FREE char *name = image_name_of_id(arguments->words[i]);
        if (image_remove((struct image_name){name ? name : arguments->words[i]}, &latest) ==
            IMAGE_FOUND)
            continue;
        if (!done)
            say("%s", problem->text);
        *problem = latest;
        done = false;
    }
    return done;
}

static bool prune(const struct arguments *arguments UNUSED, struct problem *problem)
{
    struct image_pruned pruned;
    if (!image_prune(&pruned, problem))
        return false;
    printf("layers removed: %zu (%.1f MiB); kept while in use: %zu\n", pruned.layers,
           (double)pruned.bytes / MIB, pruned.layers_in_use);
    return true;
}

static const struct action {
    const char *name, *words;
    size_t least, most;
    bool (*run)(const struct arguments *, struct problem *);
} actions[] = {
    {"pull", "REF", 1, 1, transfer},
    {"push", "NAME [REF]", 1, 2, transfer},
    {"import", "FILE NAME", 2, 2, import},
    {"ls", "no argument", 0, 0, list},
    {"rm", "NAME...", 1, SIZE_MAX, remove_images},
    {"prune", "no argument", 0, 0, prune},
};

static int run(const struct arguments *arguments)
{
    for (size_t i = 0; arguments->word_count && i < COUNT_OF(actions); i++) {
        const struct action *action = &actions[i];
        size_t given = arguments->word_count - 1;
        if (strcmp(arguments->words[0], action->name) != 0)
            continue;
        if (given < action->least || given > action->most)
            return usage_error(arguments->command, "%s takes %s", action->name, action->words);
        struct problem problem;
        if (action->run(arguments, &problem) &&
            (fflush(stdout) == 0 || problem_errno(&problem, "cannot write the output")))
            return 0;
        say("%s", problem.text);
        return EXIT_FAILED;
    }
    return usage_error(arguments->command, "say one of pull, import, push, ls, rm and prune");
}

const struct command command_image = {
    .name = "image",
    .summary = "Manage the images that sandboxes can run in",
    .usage = "pull REF | import FILE NAME | push NAME [REF] | ls | rm NAME... | prune",
    .details = "pull    fetches an image from a registry, with Docker's or Podman's logins\n"
               "import  stores a root file system's tar, a `docker save` archive or an OCI layout\n"
               "push    sends an image to a registry, and prints its digest\n"
               "ls      lists the stored images\n"
               "rm      removes images; a sandbox that runs one goes on\n"
               "prune   frees the layers that no image has and no sandbox uses\n"
               "\n"
               "Examples:\n"
               "  yett image pull python:3.11-slim\n"
               "  docker save my-agent | yett image import - my-agent\n"
               "  yett image push my-agent registry.corp.example/agents/mine:1\n",
    .flags =
        (const struct flag[]){
            {"policy", "FILE", "Reach registries as its gateway.upstream says: proxy, ca_files"},
            {"plain-http", NULL, "The registry has no TLS"},
            {"quiet", NULL, "Show no progress", 'q'},
            {"json", NULL, "With ls: print a JSON object for each image"},
            {NULL},
        },
    .run = run,
};
