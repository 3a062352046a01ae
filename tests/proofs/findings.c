/* Sends what a sanitizer prints to the test's pipe. A spawner or an init has no stderr. */
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

void __sanitizer_on_print(const char *text)
{
    long pipe = syscall(SYS_openat, AT_FDCWD, "/dev/findings", O_WRONLY | O_NONBLOCK);
    if (pipe < 0)
        pipe = syscall(SYS_openat, AT_FDCWD, FINDINGS, O_WRONLY | O_NONBLOCK);
    syscall(SYS_write, pipe, text, strlen(text));
    syscall(SYS_close, pipe);
}

/* Python frees little at exit, and the leak check needs ptrace. Guests keep their own crashes. */
const char *__asan_default_options(void)
{
    return "detect_leaks=0:verify_asan_link_order=0:quarantine_size_mb=1:symbolize=0:"
           "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:allocator_may_return_null=1";
}
