/* What the AWS backends share. */
#pragma once

#include "secrets/backends/call.h"

/* Borrowed. `token` is empty for long-term keys, and `expiration` for any that state no end. */
struct aws_credentials {
    struct slice id, key, token, expiration;
};

/* A role to assume. All but `arn` may be empty. */
struct aws_role {
    struct slice arn, session_name, external_id, duration_seconds;
    struct slice identity_token;
};

const char *aws_domain(struct slice region); /* Of the region's partition. */
/* Where a container gets its credentials. Empty if the variables name no place that is allowed. */
struct slice aws_container_url(struct arena *arena, struct slice relative_uri,
                               struct slice full_uri);

void aws_set_credentials(struct job *job, const struct aws_credentials *credentials);
/* Ends the job with credentials that last until their expiration. */
void aws_succeed_until(struct job *job, const struct aws_credentials *credentials);

/* `caller` signs the call. It is NULL for a role with an identity token. */
void aws_send_assume_role(struct job *job, const struct aws_role *role,
                          const struct aws_credentials *caller, answer_handler *on_answer);
/* The credentials in an answer of STS. Ends the job if it is a failure. */
MUST_USE bool aws_read_role(struct job *job, const struct answer *answer, struct aws_credentials *);

/* The shared `config` and `credentials` files. Either is empty if it is not there. */
struct aws_files {
    struct slice config, credentials;
};

MUST_USE bool aws_files_read(struct job *job, struct aws_files *files, struct problem *problem);
struct slice aws_profile_name(const struct secret_source *login); /* Empty if none is chosen. */
bool aws_profile_exists(const struct aws_files *files, struct slice profile);
/* Empty if the profile lacks it. An empty `profile` is the default one. */
struct slice aws_profile_get(const struct aws_files *files, struct slice profile, const char *key);
