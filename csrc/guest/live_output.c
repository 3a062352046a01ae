/*
 * Turns off stdio's buffering of the run's stdout, which would delay output to a pipe. A program's
 * own pipelines and files keep their buffers. It is preloaded into guests, and runs with no
 * privilege.
 *
 * It is linked against no C library, so that it loads beside whichever one an image has.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common.h"

#pragma weak __errno_location
#pragma weak setvbuf
#pragma weak stdout
#pragma weak syscall

__attribute__((constructor)) static void unbuffer_run_stdout(void)
{
    struct stat output;
    if (setvbuf && syscall(SYS_fstat, 1, &output) == 0 &&
        (output.st_mode == (S_IFIFO | RUN_STDOUT_MODE) || output.st_mode == (S_IFCHR | RUN_STDOUT_MODE)))
        setvbuf(stdout, NULL, _IONBF, 0);
}

/* Two sanitizer hooks. They repeat the options in the run's environment, for a program that was
 * started with a different environment. */

/* ASan refuses to load after a preloaded library, which might replace malloc. This one does not. */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/* The leak check uses ptrace on its own process, and fails the program if ptrace is refused. */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    return syscall(SYS_ptrace, PTRACE_CONT, 0, NULL, NULL) < 0 && errno == EPERM;
}
