#include "api/routes/routes.h"

const struct route usage_routes[] = {{0}};
