/*
 * Builds the read-only root. Runs once in each spawner, with privilege. A sandbox copies this short
 * mount table, so it never sees the host's and never calls pivot_root.
 *
 * The arguments come in threes: operation, path in the new root, source. Small files and links come
 * in a bundle, with relative paths.
 */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "mount_api.h"
#include "spawner.h"

enum { MAX_ENTRIES = 256 };

struct entry {
    const struct operation *operation;
    const char *path; /* relative to the new root */
    const char *source;
    int opened;
};

struct operation {
    const char *name;
    int (*open_source)(const char *source);
    int (*apply)(const struct entry *entry);
};

static int attach(const struct entry *entry, uint64_t attributes)
{
    TRY(make_mount_point(entry->opened, entry->path));
    TRY(restrict_mount(entry->opened, "", AT_EMPTY_PATH | WITH_SUBMOUNTS, attributes));
    return attach_tree(entry->opened, entry->path);
}

static int add_bind(const struct entry *entry)
{
    return attach(entry, READ_ONLY | NO_SUID | NO_DEVICES);
}

/* For the folder of layers, which init unmounts before the unpacker starts. */
static int add_writable_bind(const struct entry *entry)
{
    return attach(entry, NO_SUID | NO_DEVICES);
}

static int add_device(const struct entry *entry)
{
    return attach(entry, READ_ONLY | NO_SUID | NO_EXECUTE);
}

static int add_folder(const struct entry *entry)
{
    return make_folder(entry->path);
}

static int open_file(const char *source)
{
    return open(source, O_RDONLY | O_CLOEXEC);
}

static int add_copy(const struct entry *entry)
{
    struct stat source;
    off_t offset = 0;
    TRY(fstat(entry->opened, &source));
    SCOPED int file = create_file(entry->path, 0555);
    TRY(file);
    return copy_bytes(entry->opened, &offset, file, source.st_size);
}

/* Hides a file or folder inside a bind, by mounting /dev/null or an empty tmpfs over it. */
static int add_cover(const struct entry *entry)
{
    struct stat covered;
    TRY(stat(entry->path, &covered));
    if (!S_ISDIR(covered.st_mode))
        return mount("dev/null", entry->path, NULL, MS_BIND, NULL);
    return mount("tmpfs", entry->path, "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV, "mode=755");
}

static const struct operation operations[] = {
    {"bind", clone_tree, add_bind}, {"device", clone_tree, add_device},
    {"copy", open_file, add_copy},  {"folder", NULL, add_folder},
    {"cover", NULL, add_cover},     {"writable", clone_tree, add_writable_bind},
    {"image", NULL, add_folder}, /* its source lists the layers that then replace this root */
};

static int open_entry(char **words, struct entry *entry)
{
    for (size_t n = 0; n < COUNT(operations); n++) {
        if (strcmp(words[0], operations[n].name) != 0 || words[1][0] != '/')
            continue;
        *entry = (struct entry){&operations[n], words[1] + 1, words[2], -1};
        if (operations[n].open_source)
            TRY(entry->opened = operations[n].open_source(entry->source));
        return 0;
    }
    errno = EINVAL;
    return -1;
}

int build_root(char **words, int word_count, const char **subject)
{
    struct entry entries[MAX_ENTRIES];
    int count = word_count / 3;
    *subject = "/";
    if (count > MAX_ENTRIES) {
        errno = E2BIG;
        return -1;
    }
    /* Make mounts private first, so that none of the following ones propagates to the host. */
    TRY(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));

    /* Open the sources before the new root covers /tmp, since a source may be there. */
    for (int n = 0; n < count; n++) {
        *subject = words[3 * n + 1];
        TRY(open_entry(&words[3 * n], &entries[n]));
    }
    *subject = "/tmp";
    TRY(mount("tmpfs", "/tmp", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"));
    TRY(chdir("/tmp"));
    for (int n = 0; n < count; n++) {
        *subject = words[3 * n + 1];
        TRY(make_parents(entries[n].path));
        TRY(entries[n].operation->apply(&entries[n]));
        close_scoped(&entries[n].opened);
    }

    /* Mount proc before the pivot: in a user namespace, that needs another proc to be visible. */
    *subject = "/proc";
    TRY(make_folder("proc"));
    TRY(mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL));

    *subject = "(pivot_root)";
    TRY(syscall(SYS_pivot_root, ".", "."));
    TRY(umount2(".", MNT_DETACH));

    /* Unpack the files after the pivot, so that no link among them can lead to the host. */
    *subject = "/etc";
    TRY(chdir("/"));
    TRY(unpack_files(ROOT_FILES_FD, 0, NULL, 0));
    close(ROOT_FILES_FD);
    TRY(restrict_mount(AT_FDCWD, "/", 0, READ_ONLY));

    /* Mount an image last, so that none of the steps above sees its files. */
    *subject = "(image)";
    if (count && strcmp(entries[count - 1].operation->name, "image") == 0) {
        TRY(mount_layers(IMAGE_FOLDER, entries[count - 1].source, NULL, NULL, "xino=on"));
        TRY(enter_image(false));
    }
    return chdir(WORK_FOLDER);
}
