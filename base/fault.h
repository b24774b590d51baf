/* Why a request or a connection was not served: one list, which gives each cause its HTTP status,
 * its name in bodies, events and metrics, and its error type in Proxy-Status (RFC 9209). */
#pragma once

#include "base/common.h"

#define FAULT_LIST(X)                                                                              \
    X(BAD_REQUEST, 400, "bad_request", "http_request_error")                                       \
    X(BAD_FRAMING, 400, "bad_framing", "http_request_error")                                       \
    X(BAD_URL, 400, "bad_url", "http_request_error")                                               \
    X(PROTOCOL, 400, "protocol_error", "http_protocol_error")                                      \
    X(CLIENT_TLS, 400, "client_tls_error", "tls_protocol_error")                                   \
    X(CLIENT_GONE, 400, "client_gone", "connection_terminated")                                    \
    X(CLIENT_TIMEOUT, 408, "client_timeout", "http_request_error")                                 \
    X(URL_TOO_LONG, 414, "url_too_long", "http_request_error")                                     \
    X(HEAD_TOO_LARGE, 431, "head_too_large", "http_request_error")                                 \
    X(BODY_TOO_LARGE, 413, "body_too_large", "http_request_denied")                                \
    X(BODY_UNREADABLE, 400, "body_unreadable", "http_request_error")                               \
    X(NOT_ALLOWED, 403, "not_allowed", "http_request_denied")                                      \
    X(DENIED, 403, "denied", "http_request_denied")                                                \
    X(NOT_APPROVED, 403, "not_approved", "http_request_denied")                                    \
    X(AMBIGUOUS_PATH, 403, "ambiguous_path", "http_request_denied")                                \
    X(NAME_MISMATCH, 403, "name_mismatch", "http_request_denied")                                  \
    X(ADDRESS_REFUSED, 403, "address_refused", "destination_ip_prohibited")                        \
    X(UPGRADE_REFUSED, 403, "upgrade_refused", "http_request_denied")                              \
    X(METHOD_REFUSED, 403, "method_refused", "http_request_denied")                                \
    X(FOREIGN_KEY, 403, "foreign_key", "http_request_denied")                                      \
    X(SIGNING_REFUSED, 403, "signing_refused", "http_request_denied")                              \
    X(MODEL_REFUSED, 403, "model_refused", "http_request_denied")                                  \
    X(UNMETERED, 403, "unmetered", "http_request_denied")                                          \
    X(GIT_REFUSED, 403, "git_refused", "http_request_denied")                                      \
    X(TOOL_REFUSED, 403, "tool_refused", "http_request_denied")                                    \
    X(GRAPHQL_REFUSED, 403, "graphql_refused", "http_request_denied")                              \
    X(JSON_REFUSED, 403, "json_refused", "http_request_denied")                                    \
    X(PACKAGE_TOO_NEW, 403, "package_too_new", "http_request_denied")                              \
    X(PACKAGE_AGE_UNKNOWN, 403, "package_age_unknown", "http_request_denied")                      \
    X(BLOCKED, 403, "blocked", "http_request_denied")                                              \
    X(UNIDENTIFIED, 407, "unidentified", "http_request_denied")                                    \
    X(REVOKED, 407, "revoked", "http_request_denied")                                              \
    X(RATE, 429, "rate_limited", "http_request_denied")                                            \
    X(BUDGET, 429, "budget_spent", "http_request_denied")                                          \
    X(TOO_MANY, 429, "too_many_connections", "connection_limit_reached")                           \
    X(DNS, 502, "dns_error", "dns_error")                                                          \
    X(DNS_TIMEOUT, 504, "dns_timeout", "dns_timeout")                                              \
    X(CONNECT, 502, "connect_failed", "connection_refused")                                        \
    X(CONNECT_TIMEOUT, 504, "connect_timeout", "connection_timeout")                               \
    X(PARENT, 502, "parent_proxy_error", "destination_unavailable")                                \
    X(ORIGIN_TLS, 502, "origin_tls_error", "tls_protocol_error")                                   \
    X(ORIGIN_CERTIFICATE, 502, "origin_certificate", "tls_certificate_error")                      \
    X(ORIGIN_PROTOCOL, 502, "origin_protocol_error", "http_protocol_error")                        \
    X(ORIGIN_CLOSED, 502, "origin_closed", "connection_terminated")                                \
    X(ORIGIN_ENCODING, 502, "origin_encoding", "http_response_content_coding")                     \
    X(ORIGIN_TIMEOUT, 504, "origin_timeout", "http_response_timeout")                              \
    X(SECRET, 503, "secret_unavailable", "proxy_internal_error")                                   \
    X(AUDIT, 503, "audit_unavailable", "proxy_internal_error")                                     \
    X(STORE, 503, "store_unavailable", "proxy_internal_error")                                     \
    X(NO_RESOURCES, 503, "out_of_resources", "proxy_internal_error")                               \
    X(SHUTDOWN, 503, "shutting_down", "proxy_internal_error")

enum fault {
    FAULT_NONE,
#define X(symbol, status, name, proxy_status) FAULT_##symbol,
    FAULT_LIST(X)
#undef X
        FAULT_COUNT
};

#define TRY(call)                                                                                  \
    do {                                                                                           \
        enum fault fault_ = (call);                                                                \
        if (fault_ != FAULT_NONE)                                                                  \
            return fault_;                                                                         \
    } while (0)

enum verdict { VERDICT_DENY, VERDICT_ALLOW };

unsigned fault_status(enum fault fault);
const char *fault_name(enum fault fault); /* "" for FAULT_NONE. */
const char *fault_proxy_status(enum fault fault);
