/*
 * Preloaded into guests that write through C's stdio, which would hold back
 * output to a pipe. A program's own pipelines and files keep their buffers.
 */
#include <stdio.h>
#include <sys/stat.h>

#include "sandbin.h"

__attribute__((constructor)) static void unbuffer_run_stdout(void)
{
    struct stat output;
    if (fstat(1, &output) == 0 && output.st_mode == (S_IFIFO | RUN_STDOUT_MODE))
        setvbuf(stdout, NULL, _IONBF, 0);
}
