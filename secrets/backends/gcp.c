/* Google Cloud's Secret Manager. */
#include "secrets/backends/gcp.h"

#include "base/encoding.h"

struct slice gcp_error_status(const struct answer *answer)
{
    return member_text(json_object_get(answer->json, "error"), "status");
}

static uint32_t crc32c(struct slice bytes)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < bytes.len; i++) {
        crc ^= (uint8_t)bytes.at[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
    }
    return ~crc;
}

static void on_secret(struct job *job, const struct answer *answer)
{
    const json_t *payload = json_object_get(answer->json, "payload");
    AUTO_BUF struct buf bytes = {.sensitive = true};
    uint64_t stated;
    if (!answer_ok(answer)) {
        call_fail_as(job, answer->status == 401 ? JOB_LOGIN_REFUSED : JOB_FAILED, answer,
                     gcp_error_status(answer), "check the name, and the gateway's permissions");
    } else if (!payload || !base64_decode(&bytes, member_text(payload, "data"))) {
        call_fail_lacking(job, "payload");
    } else if (slice_to_u64(member_text(payload, "dataCrc32c"), &stated) &&
               stated != crc32c(buf_slice(&bytes))) {
        job_fail(job, JOB_UNAVAILABLE, "it does not match its checksum");
    } else {
        value_set_text(job->value, buf_slice(&bytes));
        job_succeed_static(job, REMOTE_REFRESH_MS);
    }
}

static struct slice api_url(struct job *job)
{
    const struct slice marker = SLICE("/locations/");
    struct slice name = slice_of(job->source->subject);
    struct slice rest = slice_after(name, slice_find(name, marker) + marker.len);
    struct slice location = slice_take_item(&rest, '/');
    if (job->source->endpoint)
        return arena_printf(&job->arena, "%s/v1", job->source->endpoint);
    if (location.len == 0)
        return SLICE("https://secretmanager.googleapis.com/v1");
    return arena_printf(&job->arena, "https://secretmanager.%.*s.rep.googleapis.com/v1",
                        SLICE_ARG(location));
}

void gcp_secret_fetch(struct job *job)
{
    struct slice url = job_url(job, api_url(job).at, slice_of(job->source->subject));
    struct call call = {"Secret Manager", "GET",
                        arena_printf(&job->arena, "%.*s:access", SLICE_ARG(url)),
                        .on_answer = on_secret};
    call_add_field(&call, "Authorization", job_bearer(job, job_input(job, 0)));
    call_add_field(&call, "X-Goog-User-Project", value_field(job->inputs[0], GCP_QUOTA_PROJECT));
    call_send(job, &call);
}
