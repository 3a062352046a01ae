/*
 * Removes the cgroups of finished sandboxes, many in one call. Runs in the supervisor, with its
 * privilege.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "wire.h"

void sb_remove_cgroups(const int *hierarchies, size_t hierarchy_count, char *const *names,
                       size_t name_count, char *busy)
{
    for (size_t name = 0; name < name_count; name++)
        for (size_t n = 0; n < hierarchy_count; n++)
            if (unlinkat(hierarchies[n], names[name], AT_REMOVEDIR) < 0 && errno != ENOENT)
                busy[name] = 1;
}
