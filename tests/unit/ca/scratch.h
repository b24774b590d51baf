/* A directory for one test, and shell commands that run in it. */
#pragma once

int scratch_enter(void **state);
int scratch_leave(void **state);

/* Fails the test unless the command succeeds. */
void scratch_run(const char *command);

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

/* For `openssl req`. */
#define NEW_CA "openssl req -x509 -nodes -addext keyUsage=critical,keyCertSign 2>/dev/null "
#define WITH_P256 "-newkey ec -pkeyopt ec_paramgen_curve:P-256 "
