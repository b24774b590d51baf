/* What a microVM and its jail say to each other, beside guest/protocol.h.
 *
 * One static program, yett-vm, has both ends of the VM's file system. In the VM it is the kernel's
 * first process, the agent: it mounts FUSE as the root, starts the guest, and passes each FUSE
 * request to a serial port. In the jail it is the file server, which answers from the jail's root.
 * Both run on one host, so numbers are in its byte order. */
#pragma once

#include "base/common.h"

#define VM_SERVER_NAME "yett-files"
/* In the initial RAM disk. */
#define VM_SETTINGS_FILE "/settings"
#define VM_GUEST_FILE "/guest"
#define VM_MODULE_FORMAT "/module-%u" /* From 0, in the order to load them. */
/* In a snapshot's image. The VM cannot see it. */
#define VM_SAVED_NAME ".yett-memory"
#define VM_SAVED_DIRECTORY "/" VM_SAVED_NAME

/* From the block that RFC 6890 reserves for protocols, so no real host is hidden. */
#define VM_NETWORK "192.0.0.16/28"
#define VM_NETMASK "255.255.255.240"
#define VM_ROUTER "192.0.0.17"
#define VM_RESOLVER "192.0.0.18"
#define VM_ADDRESS "192.0.0.20"

/* It changes with this file, and with the format of what the file server saves. */
enum { VM_VERSION = 2 };
enum { VM_CACHE_SECONDS = 1 }; /* So long may the VM miss a change that the host makes. */
enum vm_port { VM_PORT_GUEST = 1, VM_PORT_FILES, VM_PORT_CONTROL };
enum { VM_TRANSFER_BYTES = 128 * KIB, VM_MESSAGE_BYTES = VM_TRANSFER_BYTES + 8 * KIB };

/* Paths follow, each with its NUL: '-' and one where nothing may run, or '+' and one where it may.
 */
struct vm_settings {
    uint32_t uid, gid; /* The guest's. */
    uint32_t pids;
    uint32_t strict;
    char own_address[16], host_name[16];
};

/* The agent answers each order with one byte, its kind. Each also sets the VM's clock. */
enum vm_order_kind {
    VM_PING = 1,
    VM_BOOT,     /* Comes first, and only then. */
    VM_HOLD,     /* No file request is under way, and none is sent until the next order. */
    VM_RESTORED, /* The guest forgets its streams, since the host that had them is gone. */
};

struct vm_order {
    uint64_t kind;
    int64_t seconds, nanoseconds;
    uint8_t seed[32], boot_id[16]; /* For BOOT and RESTORED. */
    uint64_t keeps_boot_id;        /* It is the sandbox that was paused, and not a copy. */
};

/* The file server's descriptors. To a byte on the second it saves its tables, and answers with an
 * errno in one byte. */
enum { VM_SERVER_PORT = 3, VM_SERVER_CONTROL };
#define VM_SERVER_RESTORE "restore" /* As its argument: it starts from saved tables. */
