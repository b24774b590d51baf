/* All that a policy is compiled from. The process that may read files fills one in and compiles
 * it, which also records what the policy needed to know of this host. Its encoded form then
 * compiles to the identical policy in a process that can read nothing. A zeroed one is empty. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "base/problem.h"

enum { POLICY_MAX_BYTES = 32 * MIB };

enum source_entry_kind {
    SOURCE_ALLOW,       /* --allow RULE */
    SOURCE_DENY,        /* --deny RULE */
    SOURCE_SECRET,      /* --secret VAR@RULE; the secret's name is VAR. */
    SOURCE_AGENT_NAME,  /* What messages call the definition that follows. */
    SOURCE_AGENT,       /* An agent's definition (policy/spec/agent.h). */
    SOURCE_AGENT_LOGIN, /* One of its logins to use: the index, a space, and any file. */
    SOURCE_REGISTRY,    /* A URL found in the configuration of npm, apt or conda. */
};

struct source_entry {
    struct source_entry *next;
    enum source_entry_kind kind;
    const char *text;
};

struct policy_source {
    struct arena arena;
    const char *name; /* The file as the user named it, or NULL if there is none. */
    const char *path; /* The same, absolute. */
    const char *home; /* May be NULL. */
    struct buf text;
    struct source_entry *entries, *last_entry;
    bool learn; /* Set by the user: public hosts that no rule allows are let through. */
    /* Set by the user: every connection is passed on to a remote gateway, which judges it. The
     * rules then decide only which names resolve. */
    bool forwards;
    bool decoded; /* Compiling it asks the host nothing. */
};

#define AUTO_POLICY_SOURCE CLEANUP(policy_source_free)

MUST_USE bool policy_source_read(struct policy_source *, const char *path, struct problem *);
/* For a reload: reads the same file afresh, keeps the flags, and forgets the host's facts. */
MUST_USE bool policy_source_reread(struct policy_source *, struct problem *);
/* Text that came from no file; relative paths start at the root. */
void policy_source_set_text(struct policy_source *, const char *name, struct slice text);
/* Copies the text. Mistakes in it, and want of memory, are reported by policy_compile. */
void policy_source_add(struct policy_source *, enum source_entry_kind, const char *text);

/* Encode after compiling. The result may be a little over POLICY_MAX_BYTES. */
void policy_source_encode(const struct policy_source *, struct buf *out);
/* Into a zeroed source, which needs freeing even after a failure. */
MUST_USE bool policy_source_decode(struct policy_source *, struct slice bytes, struct problem *);
void policy_source_free(struct policy_source *);
