#include "base/clock.h"
#include "base/encoding.h"
#include "base/file.h"
#include "ca/der.h"
#include "ca/digest.h"
#include "cli/command.h"
#include "gateway/confine.h"
#include "gateway/keeper/loaded_config.h"
#include "policy/policy.h"

#include <errno.h>
#include <openssl/x509.h>
#include <unistd.h>

static bool read_trust(const char *policy_path, const char *directory, struct buf *pem,
                       struct problem *problem)
{
    if (!policy_path)
        return loaded_config_read_public_trust(&(struct gateway_spec){.state_dir = directory}, pem,
                                               problem);
    AUTO_POLICY const struct policy *policy = policy_load(policy_path, problem);
    return policy && loaded_config_read_public_trust(&policy->gateway, pem, problem);
}

static void describe(struct slice der, struct buf *out)
{
    const unsigned char *cursor = (const unsigned char *)der.at;
    X509 *certificate = d2i_X509(NULL, &cursor, (long)der.len);
    char subject[256], hash[SHA256_BYTES];
    struct tm end;
    if (certificate && ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &end) &&
        X509_NAME_oneline(X509_get_subject_name(certificate), subject, sizeof subject)) {
        char date[RFC3339_BYTES];
        rfc3339_format((int64_t)timegm(&end) * 1000, date);
        buf_printf(out, "%s\n  expires  %.10s\n", subject, date);
    } else {
        buf_add_text(out, "(a certificate that OpenSSL cannot read)\n");
    }
    X509_free(certificate);
    digest_sha256(der, hash);
    buf_add_text(out, "  sha256   ");
    hex_encode(out, (struct slice){hash, sizeof hash});
    buf_add_byte(out, '\n');
}

static int run(const struct arguments *arguments)
{
    const char *policy = argument(arguments, "policy"), *directory = argument(arguments, "dir");
    if (arguments->word_count)
        return usage_error(arguments->command,
                           "unexpected '%s'; name a policy with --policy, or a "
                           "folder with --dir",
                           arguments->words[0]);
    if (policy && directory)
        return usage_error(arguments->command, "give --policy or --dir, not both");

    struct problem problem;
    AUTO_BUF struct buf pem = {0};
    if (!confine_memory(&problem) || !read_trust(policy, directory, &pem, &problem)) {
        say("%s", problem.text);
        return EXIT_BAD_INPUT;
    }
    AUTO_BUF struct buf summary = {0};
    AUTO_BUF struct buf der = {0};
    bool summarise = argument(arguments, "info") != NULL;
    for (struct slice rest = buf_slice(&pem);
         summarise && pem_take_certificate(&rest, &der) == PEM_FOUND;)
        describe(buf_slice(&der), &summary);
    if (pem.failed || summary.failed ||
        !fd_write_all(STDOUT_FILENO, buf_slice(summarise ? &summary : &pem))) {
        say("cannot write the certificates: %s", strerror(errno));
        return EXIT_OWN_FAILURE;
    }
    return 0;
}

const struct command command_ca = {
    .name = "ca",
    .summary = "Print the certificates that a container must trust, making a CA if need be",
    .usage = "[--policy FILE | --dir DIR] [--info]",
    .details =
        "Prints, as PEM, the CA that `yett serve` signs with. If there is none yet, it is\n"
        "made; one that exists is never replaced. With a policy, the CAs in `ca.also_trust`\n"
        "and `upstream.ca_files` follow. The key is never printed.\n"
        "\n"
        "Examples:\n"
        "  yett ca --policy gateway.yaml > yett-ca.crt\n"
        "  yett ca --dir next --info     # make next/ca.crt and next/ca.key, to rotate to\n",
    .flags =
        (const struct flag[]){
            {"policy", "FILE", "The gateway's policy"},
            {"dir", "DIR", "Use ca.crt and ca.key in DIR (default: the state directory)"},
            {"info", NULL, "Show each name, expiry and fingerprint instead"},
            {NULL},
        },
    .run = run,
};
