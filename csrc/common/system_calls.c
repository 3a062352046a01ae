/*
 * Wraps system calls that the supervisor needs and that some builds of Python lack. Shared code: it
 * runs in whichever process calls it, with that process's privilege.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "wire.h"

enum { WAIT_BY_PIDFD = 3 }; /* P_PIDFD, which glibc names only from 2.36 */

int sb_make_memory_file(const char *name)
{
    return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
}

int sb_seal_file(int file)
{
    return fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL);
}

int sb_kill(int pidfd)
{
    return syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, NULL, 0);
}

int sb_reap(int pidfd, int wait)
{
    siginfo_t ignored;
    return waitid((idtype_t)WAIT_BY_PIDFD, pidfd, &ignored, WEXITED | (wait ? 0 : WNOHANG));
}
