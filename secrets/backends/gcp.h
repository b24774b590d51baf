/* What the Google backends share. */
#pragma once

#include "secrets/backends/call.h"

/* A field of a login: the project that a person's calls are billed to. */
#define GCP_QUOTA_PROJECT "quota_project"

struct slice gcp_error_status(const struct answer *answer);
