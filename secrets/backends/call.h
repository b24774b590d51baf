/* One HTTP call of a job, and the pieces that backends build them from. */
#pragma once

#include "http/message.h"
#include "secrets/backends/backends.h"

enum { CALL_MAX_FIELDS = 12, CALL_MAX_REDIRECTS = 2 };

#define FORM_TYPE "application/x-www-form-urlencoded"
#define JSON_TYPE "application/json"

/* Borrowed for the handler. */
struct answer {
    unsigned status;
    struct slice body;
    json_t *json; /* NULL if the body is none. */
    const struct http_fields *fields;
};

/* Ends the job, or makes another call. */
typedef void answer_handler(struct job *job, const struct answer *answer);

/* Its slices must last as long as the job. */
struct call {
    const char *service; /* For messages. */
    const char *method;
    struct slice url, body;
    struct field fields[CALL_MAX_FIELDS];
    size_t field_count;
    bool to_metadata; /* May be plain HTTP beyond loopback. */
    answer_handler *on_answer;
};

void call_add_field(struct call *call, const char *name, struct slice value); /* Unless empty. */
/* Ends the job if no answer comes, or if the job's arena has failed. */
void call_send(struct job *job, const struct call *call);
const struct call *call_last(const struct job *job);
/* Repeats the last call at the answer's Location, and returns true, unless there have been too many
 * redirects, or that would take it from https:// to anything else. */
bool call_redirect(struct job *job, const struct answer *answer);

bool answer_ok(const struct answer *answer);
/* Ends the job for an answer that is no success. Only `code` is quoted, if it is a short word: free
 * text from a backend may echo what it was sent. 429 and 5xx count as unavailable. */
void call_fail(struct job *job, const struct answer *answer, struct slice code, const char *advice);
void call_fail_as(struct job *job, enum job_outcome outcome, const struct answer *answer,
                  struct slice code, const char *advice);
void call_fail_lacking(struct job *job, const char *member); /* For a success without it. */

struct slice member_text(const json_t *object, const char *member); /* Empty if it is no string. */
/* A number of seconds, perhaps written as a string, in milliseconds; 0 if there is none. */
int64_t json_seconds(const json_t *object, const char *member);
/* The time from now until an RFC 3339 date. False if the text is none. */
MUST_USE bool time_until(struct slice date, int64_t *ms);

/* Each adds nothing for an empty value. `object` is "{...}" after every addition. */
void form_add(struct buf *form, const char *name, struct slice value);
void object_add(struct buf *object, const char *name, struct slice value);
void object_add_raw(struct buf *object, const char *name, struct slice json);
void form_add_pairs(struct buf *form, struct secret_pairs pairs);
void object_add_pairs(struct buf *object, struct secret_pairs pairs);

struct slice job_bearer(struct job *job, struct slice token);
/* BASE/PATH, with all but the slashes of the path escaped. */
struct slice job_url(struct job *job, const char *base, struct slice path);
