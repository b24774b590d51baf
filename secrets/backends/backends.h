/* The backends, one for each kind of source. secrets/job.h says how they are called. */
#pragma once

#include "secrets/job.h"

enum { REMOTE_REFRESH_MS = 5 * 60 * 1000 }; /* For a stored secret that has no `refresh:`. */

void literal_fetch(struct job *job);
void env_fetch(struct job *job);
void file_fetch(struct job *job);
void file_succeed(struct job *job, struct slice text);
/* For a file with `renew`, whose text has been read. */
void login_file_serve(struct job *job, struct slice text);
void command_fetch(struct job *job);
/* Reads a secret's file into the job's arena, without one final newline. Ends the job if it fails.
 */
MUST_USE bool job_read_file(struct job *job, const char *path, struct slice *text);
struct slice env_value(const char *name); /* Without one final newline. Empty if it is not set. */
/* The path in the variable, or else `usual` in the home directory. NULL if there is no home. */
const char *job_home_path(struct job *job, const char *name, const char *usual);
/* Runs a program, which messages call `name`. If it succeeds, `on_output` goes on with the job. */
typedef void output_handler(struct job *job, struct slice output);
void job_run_command(struct job *job, const char *name, char **arguments,
                     output_handler *on_output);

void vault_login(struct job *job);
void vault_logout(struct job *job);
void vault_read(struct job *job);
void vault_lease(struct job *job);
void vault_revoke(struct job *job);

void aws_keys_fetch(struct job *job);
void aws_environment_login(struct job *job);
void aws_web_identity_login(struct job *job);
void aws_instance_login(struct job *job);
void aws_secret_fetch(struct job *job);
void aws_assume_role(struct job *job);

void gcp_key_login(struct job *job);
void gcp_web_identity_login(struct job *job);
void gcp_instance_login(struct job *job);
void gcp_secret_fetch(struct job *job);

void oauth2_mint(struct job *job);
void oauth2_revoke(struct job *job);
void github_mint(struct job *job);
void github_revoke(struct job *job);
