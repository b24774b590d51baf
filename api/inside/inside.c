#include "api/inside/inside.h"

void inside_serve(struct api_request *r)
{
    if (r->port == API_ENVD_PORT && slice_equal(r->path, SLICE("/health")))
        api_reply(r, 204, NULL, SLICE(""));
    else
        api_fail(r, 501, "yett does not serve this inside a sandbox");
}
