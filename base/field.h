/* One header or trailer. It is here because rules match on fields without knowing HTTP. */
#pragma once

#include "base/slice.h"

struct field {
    struct slice name; /* In the sender's letter case. */
    struct slice value;
    bool sensitive; /* Holds a secret: never indexed, and its buffers are wiped. */
};

bool field_name_valid(struct slice name);   /* A token (RFC 9110 section 5.6.2), as a method is. */
bool field_value_valid(struct slice value); /* No control byte but tab. */
