#include "ca/truststore/trust.h"

#include "base/file.h"
#include "ca/certificate.h"
#include "ca/der.h"
#include "ca/truststore/java_store.h"
#include "ca/truststore/nss_store.h"

#include <unistd.h>

const struct trust_mount trust_mounts[] = {
    {"/etc/ssl/certs/ca-certificates.crt", TRUST_BUNDLE_FILE},                /* Debian, Alpine */
    {"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", TRUST_BUNDLE_FILE}, /* Fedora */
    {"/etc/pki/tls/certs/ca-bundle.crt", TRUST_BUNDLE_FILE},
    {"/etc/ssl/ca-bundle.pem", TRUST_BUNDLE_FILE}, /* SUSE */
    {"/etc/ssl/cert.pem", TRUST_BUNDLE_FILE},      /* Arch, Alpine */
    {"/etc/ssl/certs/java/cacerts", TRUST_JAVA_FILE},
    {"/etc/pki/ca-trust/extracted/java/cacerts", TRUST_JAVA_FILE},
    {NULL},
};

const struct trust_anchor trust_anchors[] = {
    {"/usr/local/share/ca-certificates/yett.crt", "/etc/debian_version"},
    {"/usr/local/share/ca-certificates/yett.crt", "/etc/apk"},
    {"/etc/pki/ca-trust/source/anchors/yett.crt", "/etc/pki/ca-trust"},
    {"/etc/pki/trust/anchors/yett.crt", "/etc/zypp"},
    {"/etc/ca-certificates/trust-source/anchors/yett.crt", "/etc/ca-certificates/trust-source"},
    {NULL},
};

/* Each of these replaces a program's own roots, so it names the whole bundle. */
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "npm_config_cafile",
    "CONDA_SSL_VERIFY",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "BUNDLE_SSL_CA_CERT",
    "NIX_SSL_CERT_FILE",
    "HTTPLIB2_CA_CERTS",
};

bool trust_read_system(struct buf *roots, struct problem *problem)
{
    for (const struct trust_mount *store = trust_mounts; store->path; store++)
        if (strcmp(store->file, TRUST_BUNDLE_FILE) == 0 && access(store->path, R_OK) == 0)
            return file_read(store->path, TRUST_PEM_MAX_BYTES, roots, problem);
    return true;
}

static bool write_store(const char *directory, const char *name, struct slice bytes, mode_t mode,
                        struct problem *problem)
{
    AUTO_FREE char *path = path_join(directory, name);
    return file_write(path, bytes, mode, FILE_REPLACE, problem);
}

bool trust_write(const char *directory, struct slice system_roots, struct slice own,
                 struct problem *problem)
{
    AUTO_BUF struct buf store = {0};
    java_store_write(system_roots, own, &store);
    if (!store.failed && !write_store(directory, TRUST_JAVA_FILE, buf_slice(&store), 0644, problem))
        return false;
    buf_truncate(&store, 0);
    buf_add(&store, system_roots);
    if (system_roots.len && !slice_ends(system_roots, SLICE("\n")))
        buf_add_byte(&store, '\n');
    buf_add(&store, own);
    if (store.failed)
        return problem_set(problem, "cannot make the trust stores: out of memory");
    return write_store(directory, TRUST_BUNDLE_FILE, buf_slice(&store), 0644, problem) &&
           write_store(directory, TRUST_OWN_FILE, own, 0644, problem);
}

bool trust_write_nss(const char *directory, struct slice own, struct problem *problem)
{
    AUTO_BUF struct buf database = {0};
    if (!nss_store_write(own, &database))
        return problem_set(problem,
                           "cannot make Chromium's trust store: it holds 1 to %d sound "
                           "certificates of up to 30 KiB; check `upstream.ca_files`",
                           NSS_MAX_CERTIFICATES);
    return write_store(directory, TRUST_NSS_FILE, buf_slice(&database), 0644, problem);
}

void trust_each_variable(const char *directory,
                         void (*callback)(void *owner, const char *name, const char *value),
                         void *owner)
{
    AUTO_FREE char *bundle = path_join(directory, TRUST_BUNDLE_FILE);
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++)
        callback(owner, bundle_variables[i], bundle);

    /* Node has roots of its own, and parses this file each time that it starts. */
    AUTO_FREE char *own = path_join(directory, TRUST_OWN_FILE);
    callback(owner, "NODE_EXTRA_CA_CERTS", own);

    /* For a JDK that brings its own cacerts. It splits the value at spaces outside quotes. */
    AUTO_FREE char *store = path_join(directory, TRUST_JAVA_FILE);
    const char *quote = strpbrk(store, " \t'") ? "\"" : "";
    AUTO_BUF struct buf options = {0};
    buf_printf(&options, "-Djavax.net.ssl.trustStore=%s%s%s", quote, store, quote);
    callback(owner, "JAVA_TOOL_OPTIONS", buf_text(&options));
}

bool trust_read_certificates(const char *path, struct buf *pem, struct problem *problem)
{
    AUTO_BUF struct buf text = {.sensitive = true}; /* It may hold a key as well. */
    if (!file_read(path, TRUST_PEM_MAX_BYTES, &text, problem))
        return false;
    AUTO_BUF struct buf der = {0};
    struct certificate_names names;
    struct slice rest = buf_slice(&text);
    size_t count = 0;
    for (enum pem_result result; (result = pem_take_certificate(&rest, &der)) != PEM_END;) {
        count++;
        if (result == PEM_DAMAGED || !certificate_read_names(buf_slice(&der), &names))
            return problem_set(problem, "%s: certificate number %zu is damaged", path, count);
        pem_add_certificate(pem, buf_slice(&der));
    }
    if (count == 0)
        return problem_set(problem,
                           "%s holds no certificate in PEM form; if it is DER, convert it with "
                           "`openssl x509 -inform der`",
                           path);
    return !pem->failed || problem_set(problem, "%s: out of memory", path);
}
