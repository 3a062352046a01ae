/*
 * The allowlist. Numbers come from the target's own kernel headers. Any call not
 * named in this file fails with ENOSYS, which runtimes take as an older kernel.
 */
#pragma once
#include <linux/audit.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
/* Legacy syscalls, which aarch64 never had. */
#define ARCH_SYSCALLS(X)                                                                          \
    X(access) X(alarm) X(arch_prctl) X(chmod) X(chown) X(creat) X(dup2) X(epoll_create)           \
    X(epoll_wait) X(eventfd) X(fork) X(futimesat) X(getdents) X(getpgrp) X(inotify_init)          \
    X(lchown) X(link) X(lstat) X(mkdir) X(mknod) X(open) X(pause) X(pipe) X(poll) X(readlink)     \
    X(rename) X(rmdir) X(select) X(signalfd) X(stat) X(symlink) X(time) X(unlink) X(utime)        \
    X(utimes) X(vfork)
#elif defined(__aarch64__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#define ARCH_SYSCALLS(X)
#else
#error "sandbin has syscall tables for x86-64 and aarch64 only"
#endif

/* Newer than some supported hosts' headers; the same on every architecture. */
#ifndef __NR_epoll_pwait2
#define __NR_epoll_pwait2 441
#endif
#ifndef __NR_fchmodat2
#define __NR_fchmodat2 452
#endif

#define FILE_SYSCALLS(X)                                                                          \
    X(chdir) X(close) X(close_range) X(copy_file_range) X(dup) X(dup3) X(faccessat)               \
    X(faccessat2) X(fadvise64) X(fallocate) X(fchdir) X(fchmod) X(fchmodat) X(fchmodat2)          \
    X(fchown) X(fchownat) X(fcntl) X(fdatasync) X(flock) X(fstat) X(fstatfs) X(fsync)             \
    X(ftruncate) X(getcwd) X(getdents64) X(linkat) X(lseek) X(mkdirat) X(mknodat)                 \
    X(newfstatat) X(openat) X(openat2) X(pipe2) X(pread64) X(preadv) X(preadv2) X(pwrite64)       \
    X(pwritev) X(pwritev2) X(read) X(readahead) X(readlinkat) X(readv) X(renameat)                \
    X(renameat2) X(statfs) X(statx) X(symlinkat) X(sync_file_range)                               \
    X(truncate) X(umask) X(unlinkat) X(utimensat) X(write) X(writev)                              \
    X(getxattr) X(lgetxattr) X(fgetxattr) X(listxattr) X(llistxattr) X(flistxattr)                \
    X(setxattr) X(lsetxattr) X(fsetxattr) X(removexattr) X(lremovexattr) X(fremovexattr)

#define MEMORY_SYSCALLS(X)                                                                        \
    X(brk) X(madvise) X(membarrier) X(memfd_create) X(mlock) X(mlock2) X(mlockall) X(mmap)        \
    X(mprotect) X(mremap) X(msync) X(munlock) X(munlockall) X(munmap)

#define PROCESS_SYSCALLS(X)                                                                       \
    X(execve) X(execveat) X(exit) X(exit_group) X(futex) X(getcpu) X(getpgid) X(getpid)           \
    X(getppid) X(getpriority) X(getrandom) X(getrlimit) X(getrusage) X(getsid) X(gettid)          \
    X(pidfd_open) X(restart_syscall) X(rseq) X(sched_get_priority_max)                            \
    X(sched_get_priority_min) X(sched_getaffinity) X(sched_getattr) X(sched_getparam)             \
    X(sched_getscheduler) X(sched_rr_get_interval) X(sched_setaffinity) X(sched_setparam)         \
    X(sched_setscheduler) X(sched_yield) X(set_robust_list) X(set_tid_address) X(setpgid)         \
    X(setpriority) X(setrlimit) X(setsid) X(sysinfo) X(times) X(uname) X(wait4) X(waitid)

/* The setters reach only the ids that the sandbox maps: one, unless it has an image's users. */
#define IDENTITY_SYSCALLS(X)                                                                      \
    X(capget) X(capset) X(getegid) X(geteuid) X(getgid) X(getgroups) X(getresgid) X(getresuid)    \
    X(getuid) X(setfsgid) X(setfsuid) X(setgid) X(setgroups) X(setregid) X(setresgid)             \
    X(setresuid) X(setreuid) X(setuid)

#define SIGNAL_SYSCALLS(X)                                                                        \
    X(kill) X(pidfd_send_signal) X(rt_sigaction) X(rt_sigpending) X(rt_sigprocmask)               \
    X(rt_sigqueueinfo) X(rt_sigreturn) X(rt_sigsuspend) X(rt_sigtimedwait)                        \
    X(rt_tgsigqueueinfo) X(sigaltstack) X(signalfd4) X(tgkill) X(tkill)

#define TIME_SYSCALLS(X)                                                                          \
    X(clock_getres) X(clock_gettime) X(clock_nanosleep) X(getitimer) X(gettimeofday)              \
    X(nanosleep) X(setitimer) X(timer_create) X(timer_delete) X(timer_getoverrun)                 \
    X(timer_gettime) X(timer_settime) X(timerfd_create) X(timerfd_gettime) X(timerfd_settime)

#define EVENT_SYSCALLS(X)                                                                         \
    X(epoll_create1) X(epoll_ctl) X(epoll_pwait) X(epoll_pwait2) X(eventfd2)                      \
    X(inotify_add_watch) X(inotify_init1) X(inotify_rm_watch) X(ppoll) X(pselect6)

#define SOCKET_SYSCALLS(X)                                                                        \
    X(accept) X(accept4) X(bind) X(connect) X(getpeername) X(getsockname) X(getsockopt)           \
    X(listen) X(recvfrom) X(recvmmsg) X(recvmsg) X(sendmmsg) X(sendmsg) X(sendto)                 \
    X(shutdown)

#define IPC_SYSCALLS(X)                                                                           \
    X(msgctl) X(msgget) X(msgrcv) X(msgsnd) X(semctl) X(semget) X(semop) X(semtimedop)            \
    X(shmat) X(shmctl) X(shmdt) X(shmget) X(mq_getsetattr) X(mq_notify) X(mq_open)                \
    X(mq_timedreceive) X(mq_timedsend) X(mq_unlink)

/* Refused with EPERM, which is the error that programs expect from these as an ordinary user. */
#define PRIVILEGED_SYSCALLS(X)                                                                    \
    X(chroot) X(clock_settime) X(mount) X(pivot_root) X(setdomainname) X(sethostname) X(setns)    \
    X(settimeofday) X(umount2) X(unshare)

/* Allowed if tracing is on, and otherwise refused with EPERM. They cannot be used on init, which is
 * not dumpable and holds a capability that guests lack. */
#define TRACING_SYSCALLS(X) X(process_vm_readv) X(process_vm_writev) X(ptrace)

#define ALLOWED_SYSCALLS(X)                                                                       \
    FILE_SYSCALLS(X) MEMORY_SYSCALLS(X) PROCESS_SYSCALLS(X) IDENTITY_SYSCALLS(X)                  \
    SIGNAL_SYSCALLS(X) TIME_SYSCALLS(X) EVENT_SYSCALLS(X) SOCKET_SYSCALLS(X) IPC_SYSCALLS(X)      \
    ARCH_SYSCALLS(X)
