/* A caller's network settings. The gateway checks the entries themselves. */
#include "api/routes/routes.h"
#include "base/field.h"

static bool check_rules(struct api_request *r, json_t *list)
{
    static const struct api_member rule[] = {{"transform", API_OBJECT}, {0}};
    static const struct api_member transform[] = {{"headers", API_TEXT_MAP}, {0}};
    bool is_valid = json_is_array(list);
    for (size_t i = 0; is_valid && i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        is_valid = json_is_object(item);
        if (is_valid && !(api_check_members(r, item, rule) &&
                          api_check_members(r, json_object_get(item, "transform"), transform)))
            return false;
    }
    return is_valid || api_fail(r, 400, "\"rules\" must give each host a list of objects");
}

static bool check_egress(struct api_request *r, json_t *network)
{
    if (json_object_get(network, "egressProxy"))
        return api_fail(r, 501,
                        "yett takes no proxy from a caller; set `gateway.upstream.proxy` in the "
                        "policy");
    json_t *rules = json_object_get(network, "rules");
    for (void *at = json_object_iter(rules); at; at = json_object_iter_next(rules, at))
        if (!check_rules(r, json_object_iter_value(at)))
            return false;
    return true;
}

#define EGRESS_MEMBERS                                                                             \
    {"allowOut", API_TEXT_LIST}, {"denyOut", API_TEXT_LIST}, {"egressProxy", API_OBJECT},          \
    {                                                                                              \
        "rules", API_OBJECT                                                                        \
    }

bool network_check_new(struct api_request *r, json_t *network)
{
    static const struct api_member members[] = {EGRESS_MEMBERS,
                                                {"allowPublicTraffic", API_FLAG},
                                                {"maskRequestHost", API_TEXT},
                                                {"httpsPorts", API_LIST},
                                                {0}};
    if (!api_check_members(r, network, members) || !check_egress(r, network))
        return false;
    if (json_array_size(json_object_get(network, "httpsPorts")))
        return api_fail(r, 501, "yett speaks plain HTTP to a sandbox's ports; drop `httpsPorts`");
    return field_value_valid(slice_of(json_text(network, "maskRequestHost"))) ||
           api_fail(r, 400, "\"maskRequestHost\" must be a host, with or without a port");
}

/* The members of a record that the request's body asks for. */
static json_t *wanted_terms(const struct api_request *r)
{
    json_t *network = must_have(json_copy(r->json));
    json_t *before = json_object_get(r->sandbox->record, "network");
    json_object_del(network, "allow_internet_access");
    json_object_update_new(network, json_pack("{sO* sO*}", "allowPublicTraffic",
                                              json_object_get(before, "allowPublicTraffic"),
                                              "maskRequestHost",
                                              json_object_get(before, "maskRequestHost")));
    return must_have(json_pack("{so sb ss}", "network", network, "internet",
                               json_flag(r->json, "allow_internet_access", true), "owner",
                               r->key->owner));
}

static void on_changed(void *request, UNUSED json_t *result, const char *failure)
{
    struct api_request *r = request;
    if (!failure)
        api_reply(r, 204, NULL, SLICE(""));
    else
        api_fail(r, r->sandbox->named ? 400 : 404, "%s", failure);
}

void network_update(struct api_request *r)
{
    static const struct api_member members[] = {
        EGRESS_MEMBERS, {"allow_internet_access", API_FLAG}, {0}};
    if (!api_check_members(r, r->json, members) || !check_egress(r, r->json))
        return;
    if (sandbox_is_paused(r->sandbox))
        api_fail(r, 409, "sandbox \"%s\" is paused; connect to resume it", r->sandbox->id);
    else
        sandbox_change_rules(r->sandbox, wanted_terms(r), route_wait(r, on_changed));
}
