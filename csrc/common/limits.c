/*
 * Sets the rlimits and capabilities of a process. Shared code: it runs in whichever process calls
 * it, with that process's privilege.
 */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common.h"

int set_stack_limit(uint64_t bytes)
{
    struct rlimit limit;
    TRY(getrlimit(RLIMIT_STACK, &limit));
    /* The hard limit stays, so programs may raise their own; the memory limit bounds that. */
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    return setrlimit(RLIMIT_STACK, &limit);
}

/* Only init calls this, on itself or on a child that it has not reaped. */
int set_rlimits(pid_t pid, const struct sb_rlimits *rlimits)
{
    const struct { int resource; uint64_t value; } limits[] = {
        {RLIMIT_FSIZE, rlimits->file_size_bytes}, {RLIMIT_NOFILE, rlimits->open_files},
        {RLIMIT_DATA, rlimits->data_bytes},       {RLIMIT_NPROC, rlimits->processes},
        {RLIMIT_CPU, rlimits->cpu_seconds},
    };
    for (size_t n = 0; n < COUNT(limits); n++) {
        struct rlimit limit = {limits[n].value, limits[n].value};
        if (limits[n].value)
            TRY(prlimit(pid, limits[n].resource, &limit, NULL));
    }
    return 0;
}

int keep_capabilities(uint32_t kept, uint32_t inheritable)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {{kept, kept, inheritable}};
    return syscall(SYS_capset, &header, sets);
}
