/* How far a carry got. A later one is worse. */
#pragma once

enum git_outcome {
    GIT_CARRIED,  /* All that the host may take is there. */
    GIT_CONFLICT, /* The host had changed too, and is untouched there. A branch is beside it. */
    GIT_FAILED,   /* Something is only in the kept changes. Trying again is safe. */
};
