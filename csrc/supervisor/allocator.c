/* Left alone, glibc comes to serve blocks of up to 32 MiB from its heap, where the stub of a
 * shrunken buffer keeps the rest from being reused or returned. */
#include <malloc.h>

#include "wire.h"

void sb_return_large_blocks(void)
{
#ifdef M_MMAP_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
}
