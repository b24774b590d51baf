/* The parts of E2B's API that yett does not have. */
#include "api/routes/routes.h"

static void refuse_volumes(struct api_request *r)
{
    api_fail(r, 501, "yett has no volumes; give the template `ro` or `rw` paths in the policy");
}

static void refuse_accounts(struct api_request *r)
{
    api_fail(r, 501, "yett has no teams or accounts; its keys are under `api.keys` in the policy");
}

static void refuse_secrets(struct api_request *r)
{
    api_fail(r, 501, "yett stores no secrets for callers; they are under `secrets` in the policy");
}

static void refuse_other(struct api_request *r)
{
    api_fail(r, 501, "yett does not have this part of E2B's API");
}

const struct route unbuilt_routes[] = {
    {NULL, "/volumes/**", refuse_volumes, ROUTE_STREAMS},
    {NULL, "/volumecontent/**", refuse_volumes, ROUTE_STREAMS},
    {NULL, "/teams/**", refuse_accounts, ROUTE_STREAMS},
    {NULL, "/admin/**", refuse_accounts, ROUTE_STREAMS},
    {NULL, "/api-keys/**", refuse_accounts, ROUTE_STREAMS},
    {NULL, "/access-tokens/**", refuse_accounts, ROUTE_STREAMS},
    {NULL, "/secrets/**", refuse_secrets, ROUTE_STREAMS},
    {NULL, "/nodes/**", refuse_other, ROUTE_STREAMS},
    {NULL, "/events/**", refuse_other, ROUTE_STREAMS},
    {0},
};
