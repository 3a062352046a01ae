/*
 * Tunes malloc. Runs in the supervisor, with its privilege. By default, glibc raises its mmap
 * threshold until blocks of up to 32 MiB come from the heap. There, what is left of a shrunken
 * buffer keeps the freed space from being reused or returned.
 */
#include <malloc.h>

#include "wire.h"

void sb_return_large_blocks(void)
{
#ifdef M_MMAP_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
}
