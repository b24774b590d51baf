/* The caller's login for a repository, from where `docker login` and `podman login` keep it. */
#pragma once

#include "image/format/reference.h"

/* Both are sensitive. With an identity token, `user` is empty. With no login, both are. */
struct login {
    struct buf user, secret;
};

MUST_USE bool login_find(const struct reference *, struct login *, struct problem *);
