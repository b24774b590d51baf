/* Removes the service's own images, each time in a child, since that blocks. */
#include "api/process/state.h"
#include "base/file.h"
#include "image/image.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

static void remove_image(const char *reference)
{
    struct problem problem;
    if (image_remove((struct image_name){reference, API_IMAGE_OWNER}, &problem) == IMAGE_FAILED)
        say("cannot remove the saved files %s: %s", reference, problem.text);
}

void forget_image(const struct message *order)
{
    const char *id = message_text(order, "id");
    if (!image_exists((struct image_name){id, API_IMAGE_OWNER}) || fork() != 0)
        return;
    closefrom(STDERR_FILENO + 1);
    remove_image(id);
    _exit(EXIT_SUCCESS);
}

/* The files are those of api/sandboxes/record.h. */
static bool is_absent(const char *directory, const char *folder, struct slice id,
                      const char *suffix)
{
    AUTO_BUF struct buf path = {0};
    buf_printf(&path, "%s/%s/%.*s%s", directory, folder, SLICE_ARG(id), suffix);
    const char *text = buf_text(&path);
    return !path.failed && access(text, F_OK) != 0 && errno == ENOENT;
}

static void remove_if_unused(void *directory, const struct image *image)
{
    struct slice id = slice_of(strrchr(image->name, '/') + 1);
    id = slice_take_item(&id, ':');
    if (is_absent(directory, "contents", id, "") && is_absent(directory, "sandboxes", id, ".json"))
        remove_image(image->name);
}

void forget_unused_images(const struct service *service)
{
    AUTO_FREE char *store = path_join(service->directory, "../images");
    pid_t child = access(store, F_OK) == 0 ? fork() : -1;
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (child != 0)
        return;
    closefrom(STDERR_FILENO + 1);
    struct problem problem;
    if (!image_list(API_IMAGE_OWNER, false, remove_if_unused, service->directory, &problem))
        say("cannot look for saved files that nothing uses: %s", problem.text);
    _exit(EXIT_SUCCESS);
}
