/* What a sandbox's rules say of something that it wants to reach. A zeroed one denies. */
#pragma once

enum answer {
    ANSWER_DENY,
    ANSWER_ALLOW,
    ANSWER_ASK, /* Someone must approve it. Until then nothing may leave the machine. */
};
