/*
 * Isolates a sandbox, before any guest exists. Runs in the sandbox's init, which starts with the
 * spawner's privilege and has dropped it by the end of `steps`.
 */
#include <errno.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "mount_api.h"
#include "init.h"

enum { NETWORK_FD = CONTROL_FD + 1, DISK_FD };

/* CAP_LEASE does nothing in a user namespace. Init keeps it because a process may not trace, renice
 * or reschedule one that holds a capability which it lacks. */
#define INIT_CAPABILITIES (1U << CAP_LEASE)

static int join_cgroups(struct sandbox *sandbox)
{
    /* Writing "0" to `tasks` moves the calling thread, and avoids cgroup.procs's global lock. */
    for (size_t n = 0; n < sandbox->cgroup.task_count; n++)
        TRY(write(sandbox->cgroup.tasks[n], "0", 1));
    return 0;
}

static int close_inherited(struct sandbox *sandbox)
{
    int kept[] = {-1, -1, -1, -1, [CONTROL_FD] = sandbox->control, [NETWORK_FD] = sandbox->network,
                  [DISK_FD] = sandbox->disk};
    TRY(arrange_descriptors(kept, COUNT(kept)));
    sandbox->control = CONTROL_FD;
    sandbox->network = sandbox->network < 0 ? -1 : NETWORK_FD;
    sandbox->disk = sandbox->disk < 0 ? -1 : DISK_FD;
    return 0;
}

static int block_signals(struct sandbox *sandbox)
{
    /* Processes in the sandbox can send PID 1 only signals that it has a handler for. An init
     * forked from a template inherits handlers, so block every signal. */
    sigset_t all;
    (void)sandbox;
    sigfillset(&all);
    TRY(sigprocmask(SIG_SETMASK, &all, NULL));
    signal(SIGCHLD, SIG_DFL);
    return setsid();
}

static int enter_namespaces(struct sandbox *sandbox)
{
    (void)sandbox;
    return unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP);
}

static int mount_proc(struct sandbox *sandbox)
{
    (void)sandbox;
    TRY(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, "hidepid=ptraceable"));
    /* Hide these: the kernel command line may hold secrets, and a rootless guest has the uid that
     * owns the host user's keys. */
    static const char *const covered[] = {"/proc/cmdline", "/proc/keys"};
    for (size_t n = 0; n < COUNT(covered); n++)
        if (mount("/dev/null", covered[n], NULL, MS_BIND, NULL) < 0 && errno != ENOENT)
            return -1;
    /* Make these read-only. The host's root can write some of them without any capability. No guest
     * runs as that user, so this is a second line of defence. */
    static const char *const settings[] = {
        "/proc/sys",  "/proc/sysrq-trigger", "/proc/irq",    "/proc/bus",    "/proc/fs",
        "/proc/acpi", "/proc/asound",        "/proc/scsi",   "/proc/driver", "/proc/mtrr",
        "/proc/dynamic_debug",               "/proc/latency_stats",
    };
    for (size_t n = 0; n < COUNT(settings); n++) {
        if (mount(settings[n], settings[n], NULL, MS_BIND, NULL) == 0)
            TRY(restrict_mount(AT_FDCWD, settings[n], 0, READ_ONLY));
        else if (errno != ENOENT)
            return -1;
    }
    /* If the whole host runs out of memory, the OOM killer picks guests first. */
    return write_text(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
}

/* Backs all the writable folders with one tmpfs, so that they share one size limit. If the request
 * came with a disk, that takes all but the shared memory. */
static int mount_scratch(struct sandbox *sandbox)
{
    static const struct { const char *part, *mount_point; } folders[] = {
        {"/tmp/shm", "/dev/shm"}, /* first: a disk then covers the tmpfs */
        {"/tmp/work", WORK_FOLDER},
        {"/tmp/var", "/var/tmp"},
        {"/tmp/tmp", "/tmp"}, /* last: it covers the others' sources */
    };
    const struct sb_spawn *request = sandbox->request;
    /* A toolchain may be bound below one of these folders. Clone its mount before the tmpfs covers
     * it, and attach it again afterwards. */
    int toolchains[SB_MAX_STRINGS];
    for (size_t n = 0; sandbox->scratch_binds[n]; n++)
        TRY(toolchains[n] = clone_tree(sandbox->scratch_binds[n]));

    char options[96];
    snprintf(options, sizeof options, "size=%llu,nr_inodes=%llu",
             (unsigned long long)request->scratch_bytes,
             (unsigned long long)request->scratch_inodes);
    TRY(mount("tmpfs", "/tmp", "tmpfs", MS_NOSUID | MS_NODEV, options));
    TRY(sandbox->scratch_settings = open_mount_settings("/tmp"));
    for (size_t n = 0; n < COUNT(folders); n++) {
        TRY(mkdir(folders[n].part, 0755));
        TRY(chown(folders[n].part, request->host_uid, request->host_uid));
        if (has_root(sandbox))
            TRY(chmod(folders[n].part, 01777));
        TRY(mount(folders[n].part, folders[n].mount_point, NULL, MS_BIND, NULL));
        if (sandbox->disk >= 0)
            TRY(attach_tree(sandbox->disk, "/tmp"));
        close_and_clear(&sandbox->disk, 1);
    }
    for (size_t n = 0; sandbox->scratch_binds[n]; n++) {
        SCOPED int toolchain = toolchains[n];
        TRY(make_parents(sandbox->scratch_binds[n]));
        TRY(make_mount_point(toolchain, sandbox->scratch_binds[n]));
        TRY(attach_tree(toolchain, sandbox->scratch_binds[n]));
    }
    return chdir(WORK_FOLDER);
}

static int mount_terminals(struct sandbox *sandbox)
{
    /* The host has some thousands of terminals in all, so each sandbox gets few. */
    const char *options = runs_commands(sandbox) ? "ptmxmode=666,max=32" : "ptmxmode=666,max=8";
    return mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, options);
}

static int take_host_uid(struct sandbox *sandbox)
{
    uid_t id = sandbox->request->host_uid;
    if (id == 0)
        return 0;
    /* Keep capabilities for the next step: some hosts require them to create a user namespace. */
    TRY(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP));
    /* Use raw syscalls. libc's wrappers would wait for the template's threads, which do not exist
     * in this process. */
    TRY(syscall(SYS_setresgid, id, id, id));
    return syscall(SYS_setresuid, id, id, id);
}

/* Enters a new user namespace. The other namespaces were made earlier, so they belong to the outer
 * one, where a guest never has a capability. This one is owned by the run's uid, so the run has its
 * own per-user kernel quotas. */
static int enter_user_namespace(struct sandbox *sandbox)
{
    uid_t id = sandbox->request->host_uid;
    if (has_root(sandbox) && id) {
        SCOPED int namespace = make_user_namespace(0, id);
        TRY(namespace);
        TRY(setns(namespace, CLONE_NEWUSER));
        return prctl(PR_SET_DUMPABLE, 0);
    }
    TRY(unshare(CLONE_NEWUSER));
    TRY(prctl(PR_SET_DUMPABLE, 1)); /* otherwise root owns /proc/self, and the id maps won't open */
    TRY(map_own_ids(has_root(sandbox) ? 0 : GUEST_ID, id, id));
    return prctl(PR_SET_DUMPABLE, 0); /* denies the guest access to init's memory and descriptors */
}

/* Fails if init is running as the host's root. That user owns /proc in every namespace, so the
 * check works however deeply they are nested. */
static int refuse_host_root(struct sandbox *sandbox)
{
    struct stat proc;
    (void)sandbox;
    TRY(stat("/proc", &proc));
    errno = EPERM;
    return proc.st_uid == getuid() ? -1 : 0;
}

static int make_gate(struct sandbox *sandbox)
{
    int ends[2] = {-1, -1};
    if (sandbox->request->launch == SB_LAUNCH_PARKED || sandbox->request->launch == SB_LAUNCH_FORKED)
        TRY(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    sandbox->gate = ends[0];
    sandbox->guest_gate = ends[1];
    return 0;
}

static int drop_privileges(struct sandbox *sandbox)
{
    TRY(set_stack_limit(sandbox->request->stack_bytes));
    /* An ambient capability lasts through the execve of a forked guest's init. It must be
     * inheritable first, which it can only become while it is in the bounding set. */
    uint32_t of_guests = guest_capabilities(sandbox);
    TRY(keep_capabilities(1U << CAP_SETPCAP | INIT_CAPABILITIES | of_guests, INIT_CAPABILITIES));
    TRY(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_LEASE, 0, 0));
    for (int capability = 0;; capability++)
        if (!((uint64_t)of_guests >> capability & 1) && prctl(PR_CAPBSET_DROP, capability) < 0)
            break;
    if (errno != EINVAL) /* EINVAL means that there are no more capabilities */
        return -1;
    TRY(keep_capabilities(INIT_CAPABILITIES | of_guests, INIT_CAPABILITIES));
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

static int filter_syscalls(struct sandbox *sandbox)
{
    /* Every workspace has a proxy, and so a socket. Some containers allow no second notifier. */
    bool tracing = sandbox->request->tracing;
    if (has_root(sandbox) && !sandbox->request->host_uid)
        TRY(install_owner_filter()); /* first, since the main filter forbids another */
    if (sandbox->request->has_fixed_cores)
        TRY(install_cores_filter());
    sandbox->socket_calls = runs_commands(sandbox) ? -1 : install_notifying_filter(tracing);
    if (sandbox->socket_calls >= 0)
        return 0;
    close_and_clear(&sandbox->network, 1);
    return install_filter(tracing);
}

static const struct step {
    const char *name;
    int (*run)(struct sandbox *sandbox);
} steps[] = {
    {"join cgroups", join_cgroups}, /* first, so all that follows is charged to the cgroup */
    {"close inherited descriptors", close_inherited},
    {"block signals", block_signals},
    {"enter namespaces", enter_namespaces}, /* after joining: that cgroup becomes the root */
    {"enter network", enter_network},       /* before proc, whose settings are read-only */
    {"mount proc", mount_proc},
    {"mount scratch", mount_scratch},
    {"mount terminals", mount_terminals},
    {"mount workspace", mount_overlays}, /* after the other mounts, which an image takes along */
    {"take host uid", take_host_uid},               /* after the last mount */
    {"enter user namespace", enter_user_namespace}, /* after the uid, which becomes its owner */
    {"leave the host's root", refuse_host_root},    /* after the uid map, which the check needs */
    {"make pipes", make_streams},
    {"make gate", make_gate}, /* before the filter, which would count it as the guest's socket */
    {"drop privileges", drop_privileges},
    {"install filter", filter_syscalls}, /* last: it forbids the steps above */
};

void set_up(struct sandbox *sandbox)
{
    for (size_t n = 0; n < COUNT(steps); n++) {
        if (steps[n].run(sandbox) < 0) {
            report_failure(sandbox->control, SB_SETUP_FAILED, steps[n].name, NULL);
            _exit(1);
        }
    }
}
