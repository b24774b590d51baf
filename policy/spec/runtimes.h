/* The table of runtimes. Each row has a file, sandbox/runtime/NAME.c, that defines runtime_NAME.
 * The first is the default. */
#pragma once

#define SANDBOX_RUNTIMES(ROW)                                                                      \
    ROW(NATIVE, native)                                                                            \
    ROW(GVISOR, gvisor)                                                                            \
    ROW(MICROVM, microvm)
