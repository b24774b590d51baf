#include "base/confine/capabilities.h"

#include <errno.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

bool capabilities_keep(uint64_t mask)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
        {.effective = (uint32_t)mask, .permitted = (uint32_t)mask},
        {.effective = (uint32_t)(mask >> 32), .permitted = (uint32_t)(mask >> 32)},
    };
    return syscall(SYS_capset, &header, sets) == 0;
}

bool capabilities_bound(uint64_t mask)
{
    /* The kernel may know more capabilities than our headers. It answers EINVAL past its last. */
    for (int capability = 0; capability < 64; capability++)
        if (!(mask & CAPABILITY(capability)) && prctl(PR_CAPBSET_DROP, capability) != 0)
            return errno == EINVAL && capability > CAP_SETFCAP;
    return true;
}

bool capabilities_forbid_gain(void)
{
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}
