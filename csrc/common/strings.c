/*
 * Splits a message's consecutive NUL-terminated strings into a list. Shared code: it runs in
 * whichever process calls it, with that process's privilege.
 */
#include <errno.h>
#include <string.h>

#include "common.h"

/* Returns NULL if the strings run past `end`, or if `next` is NULL already. */
char *split_strings(char *next, char *end, uint32_t count, char **words)
{
    errno = EINVAL;
    for (; next && count > 0; count--) {
        char *last = next < end ? memchr(next, '\0', end - next) : NULL;
        *words++ = next;
        next = last ? last + 1 : NULL;
    }
    *words = NULL;
    return next;
}
