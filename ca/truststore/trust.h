/* What makes programs trust the gateway: files in the formats that they read, the variables that
 * name those files, and the system paths to mount them over. It runs at every launch, so it starts
 * no process, leaves OpenSSL uninitialised, and changes no file of the user's.
 *
 * `own` is always PEM: the gateway's CA, those in overlap with it, and the user's own CAs. */
#pragma once

#include "base/buf.h"
#include "base/problem.h"

#define TRUST_BUNDLE_FILE "bundle.pem" /* The system's roots, then `own`. */
#define TRUST_OWN_FILE "ca.pem"        /* `own` alone. */
#define TRUST_JAVA_FILE "cacerts.jks"  /* The same roots as the bundle. */
#define TRUST_NSS_FILE "cert9.db"
#define TRUST_NSS_DIRECTORY ".pki/nssdb" /* Where Chromium looks, beneath the home. */

enum { TRUST_PEM_MAX_BYTES = 16 * MIB };

/* Appends the host's roots, as PEM; nothing on a host that has none. Call it while the host's
 * /etc is in view. It needs no CA, so it can run while the gateway starts. */
MUST_USE bool trust_read_system(struct buf *roots, struct problem *problem);

/* Writes the three files, readable by all, into a directory that exists. */
MUST_USE bool trust_write(const char *directory, struct slice system_roots, struct slice own,
                          struct problem *problem);
/* Writes Chromium's database into a directory that exists and holds no database. Chromium needs
 * to write there, so in a home that is the user's own, mount a fresh directory over that path. */
MUST_USE bool trust_write_nss(const char *directory, struct slice own, struct problem *problem);

/* Where systems keep their stores. Mount the file over each path that exists; several may be
 * links to one file. Ends with a NULL path. */
struct trust_mount {
    const char *path;
    const char *file; /* One of the three names above. */
};
extern const struct trust_mount trust_mounts[];

/* Where to put `own` so that a system keeps it when it makes its stores afresh, as
 * update-ca-certificates does. Ends with a NULL path. */
struct trust_anchor {
    const char *path;
    const char *sign; /* Exists on such a system, even before its tools are installed. */
};
extern const struct trust_anchor trust_anchors[];

/* Calls back for each variable to set, given the directory as the programs will see it. The
 * strings are borrowed for the call. */
void trust_each_variable(const char *directory,
                         void (*callback)(void *owner, const char *name, const char *value),
                         void *owner);

/* Appends the certificates in a PEM file, and nothing else that it holds, such as a key. Fails if
 * there is none or one is damaged. For the files that make up `own`. */
MUST_USE bool trust_read_certificates(const char *path, struct buf *pem, struct problem *problem);
