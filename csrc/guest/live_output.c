/*
 * Preloaded into guests that write through C's stdio, which would hold back
 * output to a pipe. A program's own pipelines and files keep their buffers.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/stat.h>

#include "common.h"

__attribute__((constructor)) static void unbuffer_run_stdout(void)
{
    struct stat output;
    if (fstat(1, &output) == 0 && output.st_mode == (S_IFIFO | RUN_STDOUT_MODE))
        setvbuf(stdout, NULL, _IONBF, 0);
}

/* Two hooks that sanitizers offer. They say what the run's variables say, for a program that was
 * started with variables of its own. */

/* ASan refuses to follow a preloaded library, which might replace malloc. This one does not. */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/* The leak check traces its own process, and makes the program fail where it cannot. */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    return ptrace(PTRACE_CONT, 0, NULL, NULL) < 0 && errno == EPERM;
}
