/* What the files of yett-vm call in each other. See wire.h. */
#pragma once

#include "base/buf.h"
#include "guest/vm/wire.h"

/* main.c */
void require(bool done,
             const char *what); /* Otherwise says "cannot WHAT", with errno, and exits. */
MUST_USE bool read_exactly(int fd, void *into, size_t bytes);
/* A FUSE message, which starts with its length. `into` has VM_MESSAGE_BYTES. Returns 0 on failure.
 */
size_t read_message(int fd, void *into, size_t least_bytes);

/* boot.c */
#define BOOT_ID_FILE "/boot_id"
void boot_kernel(void); /* Mounts what the agent needs, and loads the modules. */
int boot_open_port(enum vm_port);
int boot_mount_root(void); /* Returns the FUSE device. */
/* The new process needs the root, so the caller must go on to serve that. */
pid_t boot_start_guest(int restores); /* The socket on which it hears of each. */

_Noreturn void agent_main(void);
_Noreturn void server_main(bool restores);
