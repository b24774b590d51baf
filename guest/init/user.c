#include "guest/init/user.h"

#include "base/slice.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NO_ID UINT32_MAX

static void close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

/* These two look for `name`, or for `id` if that is NULL. The result is libc's static one. */
static struct passwd *find_account(const char *name, uid_t id)
{
    CLEANUP(close_file) FILE *file = fopen("/etc/passwd", "re");
    for (struct passwd *account; file && (account = fgetpwent(file));)
        if (name ? strcmp(account->pw_name, name) == 0 : account->pw_uid == id)
            return account;
    return NULL;
}

static struct group *find_group(const char *name, gid_t id)
{
    CLEANUP(close_file) FILE *file = fopen("/etc/group", "re");
    for (struct group *group; file && (group = fgetgrent(file));)
        if (name ? strcmp(group->gr_name, name) == 0 : group->gr_gid == id)
            return group;
    return NULL;
}

static void add_memberships(struct user *user)
{
    CLEANUP(close_file) FILE *file = fopen("/etc/group", "re");
    for (struct group *group; file && (group = fgetgrent(file));)
        for (char **member = group->gr_mem; *member; member++)
            if (strcmp(*member, user->name) == 0 && user->group_count < USER_MAX_GROUPS)
                user->groups[user->group_count++] = group->gr_gid;
}

static uint32_t parse_id(const char *text)
{
    uint64_t id;
    return slice_to_u64(slice_of(text), &id) && id < NO_ID ? (uint32_t)id : NO_ID;
}

static bool unknown(struct problem *problem, const char *kind, const char *name, const char *file)
{
    errno = EINVAL;
    return problem_set(problem, "the sandbox has no %s '%s' in its %s", kind, name, file);
}

bool user_find(const char *spec, struct user *user, struct problem *problem)
{
    AUTO_FREE char *name = must_have(strdup(spec ? spec : ""));
    char *group = strchr(name, ':');
    if (group)
        *group++ = '\0';
    uid_t uid = spec ? parse_id(name) : geteuid();
    struct passwd *account = find_account(uid == NO_ID ? name : NULL, uid);
    if (!account && uid == NO_ID)
        return unknown(problem, "user", name, "/etc/passwd");
    /* As in Docker, an id that is not listed keeps the group that the sandbox began with. */
    *user = (struct user){.uid = uid, .gid = getegid(), .home = "/"};
    if (account)
        *user = (struct user){account->pw_uid, account->pw_gid, must_have(strdup(account->pw_name)),
                              must_have(strdup(account->pw_dir ? account->pw_dir : "/"))};
    if (!group) {
        if (user->name)
            add_memberships(user);
        return true;
    }
    user->gid = parse_id(group);
    if (user->gid != NO_ID)
        return true;
    struct group *found = find_group(group, 0);
    if (!found)
        return unknown(problem, "group", group, "/etc/group");
    user->gid = found->gr_gid;
    return true;
}

/* `raised` are made effective again, which a change of user ends. */
static bool keep_capabilities(uint64_t mask, uint32_t raised)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {0};
    if (syscall(SYS_capget, &header, sets) != 0)
        return false;
    uint32_t dropped = 0;
    for (size_t i = 0; i < COUNT_OF(sets); i++, mask >>= 32) {
        dropped |= (sets[i].permitted | sets[i].inheritable) & ~(uint32_t)mask;
        sets[i].effective &= (uint32_t)mask;
        sets[i].permitted &= (uint32_t)mask;
        sets[i].inheritable &= (uint32_t)mask;
    }
    raised &= sets[0].permitted;
    sets[0].effective |= raised;
    return (!dropped && !raised) || syscall(SYS_capset, &header, sets) == 0;
}

bool capabilities_drop_ptrace(void)
{
    /* This fails without CAP_SETPCAP, when the jail has already emptied the set. */
    prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE, 0, 0, 0);
    return keep_capabilities(~(1ULL << CAP_SYS_PTRACE), 0);
}

bool user_become(const struct user *user, bool any_file, struct problem *problem)
{
    uint32_t kept = any_file ? 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER : 0;
    if (kept)
        prctl(PR_SET_KEEPCAPS, 1);
    bool changes = user->uid != geteuid() || user->gid != getegid();
    /* A sandbox with one id cannot set its groups, and has no others to gain or lose. */
    bool changed = (setgroups(user->group_count, user->groups) == 0 || !changes) &&
                   (!changes || (setresgid(user->gid, user->gid, user->gid) == 0 &&
                                 setresuid(user->uid, user->uid, user->uid) == 0));
    /* The kernel takes an id of -1 to mean no change. */
    if (!changed || user->uid != geteuid() || user->gid != getegid()) {
        errno = EPERM;
        return problem_set(problem,
                           "cannot become user %u and group %u: those ids are not mapped in this "
                           "sandbox, whose own are %u and %u; other users take subordinate ids "
                           "(see `yett doctor`), and in `yett run` also --image or --user",
                           user->uid, user->gid, geteuid(), getegid());
    }
    prctl(PR_SET_DUMPABLE, 0);
    return user->uid == 0 || keep_capabilities(kept, kept) ||
           problem_errno(problem, "cannot drop privileges");
}

struct last_name {
    uint32_t id;
    char text[256];
};

static void remember(struct last_name *last, uint32_t id, const char *name)
{
    last->id = id;
    if (!name || !slice_to_text(slice_of(name), last->text, sizeof last->text))
        snprintf(last->text, sizeof last->text, "%u", id);
}

const char *user_name(uid_t uid)
{
    static struct last_name last;
    if (!last.text[0] || last.id != uid) {
        struct passwd *account = find_account(NULL, uid);
        remember(&last, uid, account ? account->pw_name : NULL);
    }
    return last.text;
}

const char *group_name(gid_t gid)
{
    static struct last_name last;
    if (!last.text[0] || last.id != gid) {
        struct group *group = find_group(NULL, gid);
        remember(&last, gid, group ? group->gr_name : NULL);
    }
    return last.text;
}
