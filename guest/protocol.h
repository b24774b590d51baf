/* The protocol between the host and the guest, which is PID 1 of a sandbox.
 *
 * It runs over any reliable byte pipe, and passes no descriptors. The guest is started as
 * `yett-init READ_FD WRITE_FD`. It exits, which ends every process, when the pipe closes.
 *
 * A frame is a stream id (32 bits), a type (8), a length (24) and that many bytes. Numbers are in
 * network order. The host begins a stream with OPEN, under an id that is not in use. The guest
 * answers every OPEN with exactly one END, which is the stream's last frame, and it ignores frames
 * for a stream that has ended. It never speaks first. Requests begin in the order sent.
 *
 * Each side may have GUEST_WINDOW_BYTES of DATA and STDERR on a stream that the other has not yet
 * returned with CREDIT. So both sides always read the pipe, and a slow stream stalls no other.
 *
 * OPEN and END carry fields: a key (8 bits), a length (32) and the value. A field that is absent is
 * zero or empty. Keys rise, and an unknown one is an error. Text has its final NUL on the wire. */
#pragma once

#include "base/buf.h"

#include <signal.h>

#define GUEST_NAME "yett-init"

enum {
    GUEST_VERSION = 1,
    GUEST_HEADER_BYTES = 8,
    GUEST_MAX_DATA_BYTES = 64 * KIB, /* In one frame. */
    GUEST_MAX_RESULT_BYTES = 2 * KIB,
    GUEST_MAX_REQUEST_BYTES = 8 * MIB, /* More than the kernel takes as arguments and variables. */
    GUEST_WINDOW_BYTES = 128 * KIB,
    GUEST_MAX_LABEL_BYTES = GUEST_MAX_DATA_BYTES - 1,
    GUEST_MAX_STREAMS = 1024,
    GUEST_DRAIN_MS = 2000, /* How long SHUTDOWN waits for the host to take what is left. */
    GUEST_MAX_SIGNAL = 64,
};

enum guest_frame_type {
    GUEST_OPEN = 1, /* Host: a request. */
    GUEST_DATA,     /* Both: at least one byte. */
    GUEST_EOF,      /* Both: no more DATA. STDERR may go on. A terminal ignores the host's. */
    GUEST_CREDIT,   /* Both: the number of bytes that have been consumed. */
    GUEST_SIGNAL,   /* Host: the number is reach << 8 | signal. */
    GUEST_RESIZE,   /* Host: rows << 16 | columns. */
    GUEST_UNREAD,   /* Host: the channel has lost its reader, so the process is to get SIGPIPE. */
    GUEST_CANCEL,   /* Host: asks for END at once. */
    GUEST_STARTED,  /* Guest: the pid once exec has succeeded; 0 for a port that has connected. */
    GUEST_STDERR,   /* Guest: as DATA. */
    GUEST_STOPPED,  /* Guest: the signal. No other follows until the host has sent a SIGNAL. */
    GUEST_END,      /* Guest: a result. */
};

enum guest_channel { GUEST_OUTPUT, GUEST_ERRORS, GUEST_CHANNELS };

enum guest_operation {
    GUEST_PING = 1, /* Fails unless `version` is the guest's. */
    /* Replaces the defaults: environment, directory, user, max_processes and cpu_seconds. It also
     * restarts the clock: after timeout_ms, unless that is 0, the guest kills every process and
     * starts no more. Every later result has `timed_out`. */
    GUEST_SETUP,
    /* Kills every process, delivers what they and their ports had sent, ends with the usage of
     * all of them, and exits. */
    GUEST_SHUTDOWN,
    /* Runs `arguments`. END follows the process's own output, and does not wait for its children.
     * They go on, and what they write later is dropped. CANCEL sends the process SIGHUP. */
    GUEST_SPAWN,
    GUEST_CONNECT, /* To `port` on 127.0.0.1, or else on ::1. CANCEL resets the connection. */

    /* Each of these runs in a process of its own, as `user`, with `path` relative to `directory`.
     * Entries and trees are records in the stream's DATA: see guest/record.h. */
    GUEST_READ,  /* The file's bytes from `offset`; no more than `length`, unless that is 0. */
    GUEST_WRITE, /* Makes the parents, writes DATA until EOF, and answers with an entry. */
    GUEST_STAT,  /* One entry. Does not follow a last symbolic link. */
    GUEST_LIST,  /* The entries that the user can see to `depth` levels (0 is 1), sorted by name. */
    GUEST_MKDIR, /* With its parents. One entry, or EEXIST. */
    GUEST_RENAME, /* To `target`, whose parents are made; by copying, if it must. One entry. */
    GUEST_REMOVE, /* With all that is beneath it. It is no error if nothing is there. */
    /* A record with GUEST_WATCHING, then one for each change, until CANCEL. Each byte of DATA is
     * answered by another GUEST_WATCHING, after the changes that were made before it. */
    GUEST_WATCH,
    GUEST_PACK,   /* The tree at `path`: see guest/tree.h. */
    GUEST_UNPACK, /* Takes a tree: into `path`, as `target`, if that is a directory; else as it. */

    /* Takes over one process that has a `label` and whose stream was cancelled, or else fails with
     * ESRCH. It is then as a SPAWN, whose output begins with the label and its NUL. */
    GUEST_ADOPT,
};

enum guest_stdio {
    GUEST_PIPES,    /* The process leads a new session. */
    GUEST_TERMINAL, /* A new one, of `rows` and `columns`, which controls that session. */
    /* The guest's own 0, 1 and 2, which it then closes: so only once. The process stays in the
     * guest's session, and keeps the signals that the guest was started with ignored. */
    GUEST_INHERIT,
};

enum guest_flag {
    GUEST_MERGE_ERRORS = 1 << 0, /* Pipes: standard error is standard output. */
    GUEST_NO_INPUT = 1 << 1,     /* Pipes: standard input is /dev/null. */
    GUEST_KEEP_GROUP = 1 << 2,   /* Inherit: stays in the guest's process group, a terminal's. */
    GUEST_TRACED = 1 << 3,       /* Dumpable before exec, so that its arguments can be read. */
    GUEST_OUTLIVE = 1 << 4,      /* CANCEL sends no signal. Input ends, and output is dropped. */
    GUEST_RECURSIVE = 1 << 5,    /* Watch. */
    GUEST_WITH_ENTRY = 1 << 6,   /* Watch: describes the file too, if it is still there. */
    GUEST_LOCAL_ONLY = 1 << 7,   /* Watch: EREMOTE on a network file system or FUSE. */
    GUEST_FULL_PATHS = 1 << 8,   /* Entries have `full_path`, and `link_target` is resolved. */
    /* Files: `user` owns what is made, but keeps the guest's right to pass over permissions. */
    GUEST_ANY_FILE = 1 << 9,
};

enum guest_reach {
    GUEST_REACH_PROCESS,         /* Its whole process group, if it leads one. */
    GUEST_REACH_UNLESS_IN_GROUP, /* A terminal sent it, so the guest's process group has had it. */
    GUEST_REACH_GROUP,           /* Those in the sandbox that are in the guest's process group. */
};

/* Borrows all that it points to. Text may be NULL. A list is texts, each with its final NUL. */
struct guest_request {
    uint64_t operation; /* enum guest_operation */
    uint64_t flags;     /* enum guest_flag */
    uint64_t version;

    /* NAME or UID, then :GROUP or :GID if wanted, from the sandbox's /etc/passwd and /etc/group.
     * It sets HOME, USER and LOGNAME: a SETUP's only where its environment lacks them. */
    const char *user;
    const char *directory;    /* Relative to the default one. "~" is the user's home. */
    struct slice environment; /* A list of NAME=VALUE, on top of the defaults. The last wins. */
    uint64_t max_processes, cpu_seconds, timeout_ms;

    struct slice arguments; /* A list. */
    uint64_t stdio;         /* enum guest_stdio */
    uint64_t rows, columns;
    uint64_t blocked_signals; /* Bit N - 1 for signal N. */

    uint64_t port;

    const char *path, *target;
    uint64_t offset, length, depth;
    uint64_t mode; /* Of a file or directory that is made; 0 for 0644 or 0755. */
    /* Extended attributes whose names begin with this are reported in entries. WRITE replaces them
     * with `attributes`, a list of NAME=VALUE. Neither has the prefix in its names. */
    const char *attribute_prefix;
    struct slice attributes;

    /* SPAWN: after CANCEL the process runs on with its input open, and waits for ADOPT. What it
     * writes meanwhile is dropped. */
    const char *label;
};

enum {
    GUEST_STATUS_FAILED = 125,
    GUEST_STATUS_CANNOT_RUN = 126,
    GUEST_STATUS_NOT_FOUND = 127,
    GUEST_STATUS_SIGNAL_BASE = 128,
};

struct guest_result {
    uint64_t error;      /* An errno if the request failed. A command that ran has 0. */
    const char *message; /* Why. On the host it is never NULL; show it only through say(). */
    uint64_t status;     /* A command's exit status; with `error`, one of GUEST_STATUS_*. */
    uint64_t signal;     /* The one that killed the command, or 0. */
    uint64_t timed_out;  /* The time of the last SETUP has run out. */
    uint64_t cpu_ms, max_rss_bytes, io_read_bytes, io_write_bytes;
};

/* What a shell would report. */
int guest_exit_status(const struct guest_result *);
bool guest_signal_stops(int number);
uint64_t guest_signal_bits(const sigset_t *); /* For `blocked_signals`. */

void guest_list_add(struct buf *list, const char *text);
const char *guest_list_take(struct slice *list); /* NULL at the end. */

struct guest_frame {
    uint32_t stream;
    enum guest_frame_type type;
    struct slice payload;
    uint32_t number; /* The payload, of the types that carry one number. */
};

enum guest_sender { GUEST_FROM_HOST = 1, GUEST_FROM_GUEST = 2 };
enum guest_parse { GUEST_INVALID, GUEST_INCOMPLETE, GUEST_PARSED };

/* Checks that the sender may use the type, and that the length suits it. */
MUST_USE enum guest_parse guest_frame_take(struct slice *rest, enum guest_sender,
                                           struct guest_frame *);
void guest_frame_add(struct buf *out, uint32_t stream, enum guest_frame_type, struct slice payload);
void guest_number_add(struct buf *out, uint32_t stream, enum guest_frame_type, uint32_t number);
/* False, having added nothing, past GUEST_MAX_REQUEST_BYTES. */
MUST_USE bool guest_request_add(struct buf *out, uint32_t stream, const struct guest_request *);
void guest_result_add(struct buf *out, uint32_t stream, const struct guest_result *);
/* These check every field's range, and that a request has the fields that its operation needs. */
MUST_USE bool guest_request_parse(struct slice payload, struct guest_request *);
MUST_USE bool guest_result_parse(struct slice payload, struct guest_result *);
