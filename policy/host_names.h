/* The names by which people and other tools refer to the host that a sandbox runs on. */
#pragma once

#include "base/slice.h"

/* These take a canonical host. */
bool host_is_localhost(struct slice host); /* Or a name beneath it (RFC 6761 section 6.3). */
/* "localhost", "host.docker.internal" and the like, for which yett has LOOPBACK_HOST. */
bool host_is_usual_name_for_host(struct slice host);

struct policy;
struct reader;
struct rule;

bool rule_names_localhost(const struct rule *);

/* Warns of each allow that seems to be meant for the host's loopback, and does not reach it. */
void warn_of_rules_meant_for_host(struct reader *, const struct policy *);
