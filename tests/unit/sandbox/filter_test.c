/* Runs the generated seccomp program in an interpreter, and compares each answer with the rules as
 * calls.h states them. libseccomp merges rules into a tree, and this shows that none was lost. */
#include "unit.h"

#include "sandbox/confine/filter.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "sandbox_filter.inc"

enum { ALLOWED = -1, RANDOM_CALLS = 20000 };

static int run(const struct seccomp_data *data)
{
    uint32_t value = 0;
    for (const struct sock_filter *at = program; at < program + COUNT_OF(program); at++) {
        switch (at->code) {
        case BPF_LD | BPF_W | BPF_ABS:
            memcpy(&value, (const char *)data + at->k, sizeof value);
            break;
        case BPF_ALU | BPF_AND | BPF_K:
            value &= at->k;
            break;
        case BPF_JMP | BPF_JA:
            at += at->k;
            break;
        case BPF_JMP | BPF_JEQ | BPF_K:
            at += value == at->k ? at->jt : at->jf;
            break;
        case BPF_JMP | BPF_JGT | BPF_K:
            at += value > at->k ? at->jt : at->jf;
            break;
        case BPF_JMP | BPF_JGE | BPF_K:
            at += value >= at->k ? at->jt : at->jf;
            break;
        case BPF_JMP | BPF_JSET | BPF_K:
            at += value & at->k ? at->jt : at->jf;
            break;
        case BPF_RET | BPF_K:
            return at->k == SECCOMP_RET_ALLOW ? ALLOWED : (int)(at->k - SECCOMP_RET_TRACE);
        default:
            fail_msg("unknown instruction %#x", at->code);
        }
    }
    fail_msg("the program has no answer");
    return 0;
}

static int expect_socket(uint64_t family, uint64_t type, uint64_t protocol)
{
    if (family == 16)
        return protocol == 0 || protocol == 4 || protocol == 15 ? ALLOWED
               : protocol == 9                                  ? KIND_AUDIT_SOCKET
                                                                : KIND_REFUSED;
    bool ordinary = (family == 2 || family == 10) && (type % 16 == 1 || type % 16 == 2);
    return family == 1 || ordinary ? ALLOWED : KIND_REFUSED;
}

static bool is_of_its_kind(const struct call *call, const __u64 *wide)
{
    uint32_t first = (uint32_t)wide[0], second = (uint32_t)wide[1];
    switch (call->rule) {
    case CALL_CLONE:
        return first & 0x7c020000;
    case CALL_UNSHARE:
        return first & 0x7c020080;
    case CALL_SOCKETCALL:
        return first == 1 || first == 8;
    case CALL_IOCTL:
        return second == TIOCSTI || second == TIOCLINUX || second == TIOCSETD || second == TIOCCONS;
    case CALL_SECCOMP:
        return second & 8;
    case CALL_MODE:
    case CALL_CHMOD:
        return wide[call->argument] & 06000;
    case CALL_OPEN:
        return wide[call->argument + 1] & CALL_CREATING_FLAGS && wide[call->argument + 2] & 06000;
    case CALL_MEMFD:
        return !(second & 8);
    case CALL_KILL:
        return first == 0;
    case CALL_PID_1:
        return first == 1;
    case CALL_PRLIMIT:
        return first == 1 && wide[2];
    case CALL_PRIORITY:
        return first == call->argument ? second == 1 : first - call->argument <= 2;
    case CALL_AFFINITY: /* Any other value is no process. */
        return first == 0 || first & 0x3ffffe;
    default:
        return true;
    }
}

static int expect(const struct call *call, const __u64 *args)
{
    if (call->rule == CALL_SOCKET)
        return expect_socket(args[0], args[1], args[2]);
    if ((call->rule == CALL_CLONE || call->rule == CALL_UNSHARE) && args[0] & CLONE_NEWCGROUP)
        return KIND_REFUSED;
    if (call->rule == CALL_AFFINITY && (uint32_t)args[0] == 1)
        return KIND_GUEST;
    if (call->rule == CALL_SOCKETCALL && args[0] == 3)
        return KIND_TRACED;
    if (is_of_its_kind(call, args))
        return (int)call->kind;
    return call->rule == CALL_OPEN ? KIND_TRACED : ALLOWED;
}

static uint64_t pick_argument(unsigned *seed)
{
    static const uint32_t notable[] = {0, 1, 2, 10, 16, TIOCSTI, TIOCLINUX, TIOCSETD, TIOCCONS};
    uint64_t high = rand_r(seed) % 8 ? 0 : UINT64_C(1) << (32 + rand_r(seed) % 32);
    switch (rand_r(seed) % 4) {
    case 0:
        return high | notable[rand_r(seed) % COUNT_OF(notable)];
    case 1:
        return high | rand_r(seed) % 20;
    case 2:
        return high | 1U << rand_r(seed) % 32;
    default:
        return high | (uint32_t)rand_r(seed);
    }
}

static void each_listed_call_gets_the_kind_that_its_rule_gives(UNUSED void **state)
{
    unsigned seed = 1;
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        const struct call *call = &calls[numbers[i].row];
        struct seccomp_data data = {numbers[i].number, numbers[i].abi};
        uint64_t width = data.arch & __AUDIT_ARCH_64BIT ? UINT64_MAX : UINT32_MAX;
        for (int n = call->rule == CALL_ALWAYS ? 10 : RANDOM_CALLS; n > 0; n--) {
            for (size_t k = 0; k < 4; k++)
                data.args[k] = pick_argument(&seed) & width;
            if (run(&data) != expect(call, data.args))
                fail_msg("%s(%#llx, %#llx, %#llx, %#llx) of ABI %#x is of kind %d", call->name,
                         data.args[0], data.args[1], data.args[2], data.args[3], data.arch,
                         run(&data));
        }
    }
}

static void other_calls_are_allowed_unless_new_or_foreign(UNUSED void **state)
{
    const uint32_t abis[] = {numbers[0].abi, numbers[COUNT_OF(numbers) - 1].abi};
    for (int number = 0; number < 1000; number++) {
        for (size_t i = 0; i < COUNT_OF(abis); i++)
            if (!filter_find_call(abis[i], number))
                assert_int_equal(run(&(struct seccomp_data){number, abis[i]}),
                                 number > CALL_NEWEST ? KIND_UNKNOWN : ALLOWED);
        assert_int_equal(run(&(struct seccomp_data){number | 0x40000000, abis[0]}), KIND_UNKNOWN);
        assert_int_not_equal(run(&(struct seccomp_data){number, AUDIT_ARCH_ARM}), ALLOWED);
    }
}

static void a_number_leads_to_its_call(UNUSED void **state)
{
    assert_string_equal(filter_find_call(numbers[0].abi, SYS_prlimit64)->name, "prlimit64");
    assert_null(filter_find_call(numbers[0].abi, SYS_read));
#ifdef __x86_64__
    /* A name with no number would silently be left out of the filter. */
    for (const struct call *call = calls; call->name; call++) {
        bool found = false;
        for (size_t i = 0; i < COUNT_OF(numbers); i++)
            found |= filter_find_call(numbers[i].abi, numbers[i].number) == call;
        assert_true(found);
    }
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_listed_call_gets_the_kind_that_its_rule_gives),
        cmocka_unit_test(other_calls_are_allowed_unless_new_or_foreign),
        cmocka_unit_test(a_number_leads_to_its_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
