/* Toolchains that are installed outside the system directories: nvm, pyenv, rustup, uv and Go. */
#pragma once

#include "policy/spec/sandbox.h"

/* Shows, read-only, each one that the caller's PATH leads to: its programs and libraries, and not
 * the settings and credentials beside them. */
MUST_USE bool toolchains_add(struct reader *, struct sandbox_spec *);
/* Whether toolchains_add would show a toolchain for this entry of PATH. */
bool toolchains_know(const char *directory);

/* Whether the path is in the workspace or beneath an `rw` path, where a sandbox may have put it. */
bool spec_can_write(const struct sandbox_spec *, const char *host_path);
/* Adds an `ro` path, unless it is absent or the spec already says how it is shown. */
MUST_USE bool spec_show_if_present(struct reader *, struct sandbox_spec *, const char *host_path);
