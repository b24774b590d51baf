/* The `sandbox:` section, and the flags of `yett run` that have the same names. A zeroed spec asks
 * for nothing: every number that is 0 and every text that is NULL means the default. */
#pragma once

#include "policy/node.h"
#include "policy/spec/runtimes.h"

enum { SANDBOX_ID_BYTES = 64, SANDBOX_MAX_PATHS = 256, SANDBOX_MAX_PORTS = 64 };

enum sandbox_profile { PROFILE_DEFAULT, PROFILE_STRICT };
#define RUNTIME_CONSTANT(constant, name) RUNTIME_##constant,
enum sandbox_runtime { SANDBOX_RUNTIMES(RUNTIME_CONSTANT) };

struct sandbox_path {
    const struct sandbox_path *next;
    const char *path; /* Absolute. */
    bool writable;
};

struct sandbox_variable {
    const struct sandbox_variable *next;
    const char *name;
    const char *value; /* NULL for the caller's own. */
};

struct sandbox_port {
    const struct sandbox_port *next;
    uint16_t host, inside;
};

struct sandbox_limits {
    uint64_t memory_bytes, disk_bytes, pids;
    uint64_t millicpus;
    uint64_t io_bytes, bandwidth_bytes; /* A second. */
    int64_t cpu_time_ms, timeout_ms;
};

enum microvm_accel { ACCEL_AUTO, ACCEL_KVM, ACCEL_TCG };

/* `gateway.microvm`: it describes the host, so every sandbox of a policy has the same. */
struct microvm_spec {
    const char *kernel;
    enum microvm_accel accel;
};

/* The lists hold the latest first, and are never changed, so a copy of a spec can be added to. */
struct sandbox_spec {
    const char *id;
    const char *image, *user;
    const char *image_owner; /* As in struct image_name. No key sets it. */
    const char *workspace, *home, *out;
    bool write_through; /* The workspace was given as DIR:rw. */
    bool user_account;  /* No key: the API gives its sandboxes the user `user`. */
    bool writable_git;
    bool ask;    /* What no rule matches waits for approval. */
    bool remove; /* Nothing is kept of it once it has ended, but its record. */
    bool trace;
    bool ptrace, nested, no_toolchains;
    const struct sandbox_path *hidden;
    const struct sandbox_path *programs; /* One with no slash is a name to find on PATH. */
    const struct sandbox_path *devices;  /* One that is not absolute is a CDI name. */
    const struct sandbox_path *paths;
    const struct sandbox_variable *variables;
    const struct sandbox_port *ports;
    struct sandbox_limits limits;
    enum sandbox_profile profile;
    enum sandbox_runtime runtime;
    struct microvm_spec microvm;
};

/* Reads the section, which may be NULL. No file is touched. */
MUST_USE bool sandbox_spec_read(struct reader *, const struct node *, struct sandbox_spec *);

/* A flag's name is its key's, with '-' for '_'. */
bool sandbox_spec_has_flag(const char *name);
/* Replaces a value or adds to a list. A flag that takes no value is given "true". */
MUST_USE bool sandbox_spec_add_flag(struct reader *, const char *name, const char *value,
                                    struct sandbox_spec *);
