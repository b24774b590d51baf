/* An event as readers see it. The file may have been written by anyone, so every accessor gives a
 * harmless value for a field that is absent or of another kind. */
#pragma once

#include "audit/read/flat_json.h"
#include "base/url.h"

#include <jansson.h>

#define EVENT_TYPE_LIST(X)                                                                         \
    X(HTTP, "http")                                                                                \
    X(HTTP_OPEN, "http_open")                                                                      \
    X(TCP, "tcp")                                                                                  \
    X(TCP_OPEN, "tcp_open")                                                                        \
    X(PACKET, "packet")                                                                            \
    X(DNS, "dns")                                                                                  \
    X(LLM, "llm")                                                                                  \
    X(MCP, "mcp")                                                                                  \
    X(GIT, "git")                                                                                  \
    X(PACKAGE_LOOKUP, "package_lookup")                                                            \
    X(SYSCALL, "syscall")                                                                          \
    X(FILE, "file")                                                                                \
    X(RESOURCE, "resource")                                                                        \
    X(LIFECYCLE, "lifecycle")                                                                      \
    X(SECRET, "secret")                                                                            \
    X(QUESTION, "question")                                                                        \
    X(ANSWER, "answer")                                                                            \
    X(RELOAD, "reload")

enum event_type {
    EVENT_UNKNOWN,
#define X(symbol, name) EVENT_##symbol,
    EVENT_TYPE_LIST(X)
#undef X
};

enum { EVENT_TYPE_COUNT = EVENT_RELOAD + 1 };

/* Its slices point into `line`, which is the caller's, or into `json`. */
struct audit_event {
    json_t *json; /* For a line that is not flat. Use event_json. */
    struct slice line, sandbox, type_name;
    enum event_type type;
    int64_t time_ms;
    double count;         /* How many it stands for: 1 unless it was merged. */
    bool allowed, denied; /* Neither, for an event with no verdict. */
    struct flat_object flat;
};

/* Fails unless the line is a JSON object with a `ts` and a `type`. */
MUST_USE bool audit_event_parse(struct slice line, struct audit_event *event);
/* Why a line fails to parse, as a clause: "it has no `type`". */
const char *audit_event_flaw(struct slice line);
void audit_event_release(struct audit_event *event);

enum event_type event_type_named(struct slice name);
/* The whole event, for the caller to release. Much slower than the accessors below. */
json_t *event_json(const struct audit_event *event);
struct flat_value event_value(const struct audit_event *event, const char *field);
struct slice event_text(const struct audit_event *event, const char *field);
/* A count, a size or a cost. Never negative, and small enough that sums stay finite. */
double event_amount(const struct audit_event *event, const char *field);
bool event_flag(const struct audit_event *event, const char *field);
/* A lookup that programs try and do without: of an address's name, or of a service, as apt asks for
 * _http._tcp.HOST before each download. Also one that was answered and names no host to allow. */
bool event_is_optional_lookup(const struct audit_event *event);
/* The host that the event is about: that of its URL, destination or looked-up name. */
MUST_USE bool event_host(const struct audit_event *event, struct host *host);

static inline struct slice json_slice(const json_t *string)
{
    return (struct slice){json_string_value(string), json_string_length(string)};
}
