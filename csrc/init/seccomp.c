/*
 * Compiles the allowlist to a seccomp program: a binary search over ranges of syscall numbers that
 * share a rule. On install the kernel runs the program once for every number, so a shallow search
 * makes start-up faster.
 *
 * The spawner and each template compile the filters once, with privilege. Init installs one as its
 * last set-up step, after dropping privilege.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "syscall_options.h"
#include "init.h"
#include "syscalls.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL(value, yes, no) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, yes, no)
#define IF_ANY_BIT(bits, yes, no) BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, yes, no)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define REFUSE(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))

/* LOAD takes an argument's low half, which is all that the kernel uses of those checked here. */

static const struct sock_filter allow[] = {ALLOW};
static const struct sock_filter refuse[] = {REFUSE(ENOSYS)};
static const struct sock_filter deny[] = {REFUSE(EPERM)};

static const struct sock_filter native_abi_only[] = {
    LOAD(arch),
    IF_EQUAL(NATIVE_ARCH, 1, 0),
    REFUSE(ENOSYS),
    LOAD(nr), /* x32 shares the arch, but its numbers lie above every allowed one */
};

/* clone3 passes its flags in memory, which a filter cannot read. It is refused, and libc falls back
 * to clone. */
static const struct sock_filter no_new_namespaces[] = {
    LOAD(args[0]),
    IF_ANY_BIT(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC |
               CLONE_NEWUTS | CLONE_NEWCGROUP, 0, 1),
    REFUSE(EPERM),
    ALLOW,
};

/* Programs list network interfaces with a routing socket. A guest has no capability over its
 * network, so it can query but not change anything. */
static const struct sock_filter ordinary_sockets_only[] = {
    LOAD(args[0]),
    IF_EQUAL(AF_NETLINK, 0, 4),
    LOAD(args[2]),
    IF_EQUAL(NETLINK_ROUTE, 0, 1),
    ALLOW,
    REFUSE(EPROTONOSUPPORT),
    IF_EQUAL(AF_UNIX, 3, 0),
    IF_EQUAL(AF_INET, 2, 0),
    IF_EQUAL(AF_INET6, 1, 0),
    REFUSE(EAFNOSUPPORT),
    LOAD(args[1]),
    BPF_STMT(BPF_ALU | BPF_AND | BPF_K, ~(SOCK_CLOEXEC | SOCK_NONBLOCK)),
    IF_EQUAL(SOCK_STREAM, 4, 0),
    IF_EQUAL(SOCK_DGRAM, 3, 0),
    IF_EQUAL(SOCK_SEQPACKET, 0, 6),
    LOAD(args[0]),
    IF_EQUAL(AF_UNIX, 0, 4), /* in other families, SOCK_SEQPACKET means SCTP */
    LOAD(args[2]),
    IF_EQUAL(0, 3, 0),
    IF_EQUAL(IPPROTO_TCP, 2, 0),
    IF_EQUAL(IPPROTO_UDP, 1, 0),
    REFUSE(EPROTONOSUPPORT),
    ALLOW,
};

/* Sanitizers and debuggers restart a program with address randomization turned off. */
static const struct sock_filter fixed_addresses_only[] = {
    LOAD(args[0]),
    IF_EQUAL(0xffffffff, 2, 0), /* this value only queries the personality */
    IF_ANY_BIT(~ADDR_NO_RANDOMIZE, 0, 1),
    REFUSE(EPERM),
    ALLOW,
};

/* Nothing that a guest writes lasts by itself, so the real call could only flush the host's disks. */
static const struct sock_filter nothing_to_sync[] = {BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO)};

/* These three rules load a value, which is then checked against an allowlist. */
static const struct sock_filter prctl_option[] = {LOAD(args[0])};

static const struct sock_filter ioctl_request[] = {
    LOAD(args[1]),
    IF_EQUAL(SIOCETHTOOL, 0, 1),
    REFUSE(EOPNOTSUPP), /* as loopback does; programs that list interfaces expect this error */
};

static const struct sock_filter socket_option[] = {
    LOAD(args[2]),
    IF_ANY_BIT(0xffff0000, 3, 0),
    BPF_STMT(BPF_MISC | BPF_TAX, 0),
    LOAD(args[1]),
    IF_ANY_BIT(0xffff0000, 0, 1),
    REFUSE(ENOPROTOOPT),
    BPF_STMT(BPF_ALU | BPF_LSH | BPF_K, 16),
    BPF_STMT(BPF_ALU | BPF_OR | BPF_X, 0),
};

/* Init has the guest's uid, so a guest could lower its limits and kill or disable it. */
static const struct sock_filter not_on_init[] = {
    LOAD(args[0]),
    IF_EQUAL(1, 0, 1),
    REFUSE(EPERM),
    ALLOW,
};

/* splice and tee hold a pipe's lock while they wait on the other descriptor, which would hang the
 * supervisor on the guest's stdio. EINVAL makes runtimes fall back to read and write. */
static const struct sock_filter no_splicing[] = {REFUSE(EINVAL)};

/* sendfile is allowed only with an offset. Its source must then be seekable, so it cannot block. */
static const struct sock_filter from_files_only[] = {
    LOAD(args[2]),
    IF_EQUAL(0, 0, 1),
    REFUSE(EINVAL),
    ALLOW,
};

struct rule {
    const struct sock_filter *code;
    size_t length;
    const uint32_t *listed;
    size_t listed_count;
    int unlisted_error; /* the errno that the kernel returns for an unknown value */
};
#define RULE(code) {code, COUNT(code), NULL, 0, 0}
#define LIST_RULE(code, list, error) {code, COUNT(code), list, COUNT(list), error}
#define ALLOWED(name) [__NR_##name] = RULE(allow),
#define DENIED(name) [__NR_##name] = RULE(deny),

enum { NUMBERS = 512 }; /* the last is refused, and its rule holds for all above it */

static const struct rule rules[NUMBERS] = {
    ALLOWED_SYSCALLS(ALLOWED)
    PRIVILEGED_SYSCALLS(DENIED)
    TRACING_SYSCALLS(DENIED)
    [__NR_clone] = RULE(no_new_namespaces),
    [__NR_socket] = RULE(ordinary_sockets_only),
    [__NR_socketpair] = RULE(ordinary_sockets_only),
    [__NR_ioctl] = LIST_RULE(ioctl_request, allowed_ioctls, ENOTTY),
    [__NR_prctl] = LIST_RULE(prctl_option, allowed_prctls, EINVAL),
    [__NR_setsockopt] = LIST_RULE(socket_option, allowed_socket_options, ENOPROTOOPT),
    [__NR_splice] = RULE(no_splicing),
    [__NR_tee] = RULE(no_splicing),
    [__NR_sendfile] = RULE(from_files_only),
    [__NR_prlimit64] = RULE(not_on_init),
    [__NR_personality] = RULE(fixed_addresses_only),
    [__NR_sync] = RULE(nothing_to_sync),
    [__NR_syncfs] = RULE(nothing_to_sync),
};

static const struct rule tracing_rules[NUMBERS] = {TRACING_SYSCALLS(ALLOWED)};

struct filter {
    bool tracing;
    bool notifying; /* whether a call for a socket waits for init */
    unsigned short length;
    struct sock_filter instructions[768];
    unsigned short jump_to_list[NUMBERS]; /* where the search ends, for a rule with a list */
};
static struct filter filters[] = {
    {.tracing = false}, {.tracing = true}, {.notifying = true}, {.tracing = true, .notifying = true}};

static struct rule rule_for(const struct filter *filter, unsigned number)
{
    if (filter->tracing && tracing_rules[number].code)
        return tracing_rules[number];
    return rules[number].code ? rules[number] : (struct rule)RULE(refuse);
}

static int emit(struct filter *filter, struct rule rule)
{
    if (filter->length + rule.length > COUNT(filter->instructions))
        return -1;
    for (size_t n = 0; n < rule.length; n++) {
        struct sock_filter step = rule.code[n];
        bool allows = step.code == allow->code && step.k == allow->k;
        if (allows && filter->notifying && rule.code == ordinary_sockets_only)
            step.k = SECCOMP_RET_USER_NOTIF;
        filter->instructions[filter->length++] = step;
    }
    return 0;
}

/* Emits a rule's list. Lists follow the search, whose jumps are too short to cross them. */
static int emit_list(struct filter *filter, unsigned number)
{
    const struct rule rule = rules[number];
    const struct sock_filter ends[] = {REFUSE(rule.unlisted_error), ALLOW};
    size_t jump = filter->jump_to_list[number];
    filter->instructions[jump].k = filter->length - jump - 1;
    TRY(emit(filter, rule));
    for (size_t n = 0; n < rule.listed_count; n++) {
        const struct sock_filter test[] = {IF_EQUAL(rule.listed[n], rule.listed_count - n, 0)};
        TRY(rule.listed_count > UINT8_MAX ? -1 : emit(filter, (struct rule)RULE(test)));
    }
    return emit(filter, (struct rule)RULE(ends));
}

/* Emits the binary search. `starts` holds the first syscall number of each range. */
static int emit_search(struct filter *filter, const unsigned *starts, size_t count)
{
    if (count == 1 && rules[*starts].listed) {
        const struct sock_filter jump[] = {BPF_STMT(BPF_JMP | BPF_JA, 0)};
        filter->jump_to_list[*starts] = filter->length;
        return emit(filter, (struct rule)RULE(jump));
    }
    if (count == 1)
        return emit(filter, rule_for(filter, *starts));
    size_t half = count / 2, branch = filter->length;
    const struct sock_filter upper[] = {BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, starts[half], 0, 0)};
    TRY(emit(filter, (struct rule)RULE(upper)));
    TRY(emit_search(filter, starts, half));
    size_t distance = filter->length - branch - 1;
    if (distance > UINT8_MAX)
        return -1;
    filter->instructions[branch].jt = distance;
    return emit_search(filter, starts + half, count - half);
}

static int compile_filter(struct filter *filter)
{
    unsigned starts[NUMBERS];
    size_t count = 0;
    for (unsigned number = 0; number < NUMBERS; number++)
        if (number == 0 || rule_for(filter, number).code != rule_for(filter, number - 1).code)
            starts[count++] = number;
    errno = E2BIG; /* the only way to fail */
    TRY(emit(filter, (struct rule)RULE(native_abi_only)));
    TRY(emit_search(filter, starts, count));
    for (unsigned number = 0; number < NUMBERS; number++)
        if (rules[number].listed)
            TRY(emit_list(filter, number));
    return 0;
}

int compile_filters(void)
{
    for (size_t n = 0; n < COUNT(filters); n++)
        TRY(compile_filter(&filters[n]));
    return 0;
}

int install_filter(bool tracing)
{
    struct sock_fprog program = {filters[tracing].length, filters[tracing].instructions};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

/* Makes a change of owner succeed and do nothing. A rootless sandbox has only one id, and a package
 * manager would otherwise fail at the first file that belongs to another. */
int install_owner_filter(void)
{
    static struct sock_filter instructions[] = {
        LOAD(arch),
        IF_EQUAL(NATIVE_ARCH, /* then */ 1, /* else */ 0),
        ALLOW, /* the main filter refuses it */
        LOAD(nr),
#ifdef __NR_chown
        IF_EQUAL(__NR_chown, 3, 0),
        IF_EQUAL(__NR_lchown, 2, 0),
#endif
        IF_EQUAL(__NR_fchown, 1, 0),
        IF_EQUAL(__NR_fchownat, 0, 1),
        REFUSE(0),
        ALLOW,
    };
    struct sock_fprog program = {COUNT(instructions), instructions};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

/* Keeps guests on the cores that they start on. They could move init, which does no work for them. */
int install_cores_filter(void)
{
    static struct sock_filter instructions[] = {
        LOAD(nr), /* the main filter refuses the other architectures */
        IF_EQUAL(__NR_sched_setaffinity, 0, 3),
        LOAD(args[0]),
        IF_EQUAL(1, 1, 0),
        REFUSE(EPERM),
        ALLOW,
    };
    struct sock_fprog program = {COUNT(instructions), instructions};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

/* Like `install_filter`, but a call for a socket waits. Returns the descriptor that announces it. */
int install_notifying_filter(bool tracing)
{
    /* From Linux 5.19, a signal does not interrupt a call that init has begun to answer. */
    enum { WAIT_KILLABLE_RECV = 1 << 5 };
    struct filter *filter = &filters[2 + tracing];
    struct sock_fprog program = {filter->length, filter->instructions};
    unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    int calls = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | WAIT_KILLABLE_RECV, &program);
    if (calls < 0 && errno == EINVAL)
        calls = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    return calls;
}
