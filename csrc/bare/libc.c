/*
 * The few C library functions that the init program needs, for x86-64. Runs in the init of a forked
 * guest, with no privilege.
 *
 * That program is executed for every Python run. The real library starts by asking the processor
 * about its caches, and in a virtual machine each question traps, which takes half a millisecond.
 *
 * No library header is included: every argument is passed on in its register, whatever its type.
 */
#include <asm/unistd.h>
#include <stddef.h>

int main(int argc, char **argv);

static int error_number;
unsigned long __stack_chk_guard;

int *__errno_location(void)
{
    return &error_number;
}

static long call(long number, long first, long second, long third, long fourth)
{
    register long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third), "r"(r10) : "rcx", "r11", "memory");
    if (number >= 0 || number < -4095)
        return number;
    error_number = -number;
    return -1;
}

#define WRAP_AS(name, kernel_name) \
    long name(long first, long second, long third, long fourth) \
    { \
        return call(__NR_##kernel_name, first, second, third, fourth); \
    }
#define WRAP(name) WRAP_AS(name, name)

WRAP(clock_gettime) WRAP(close) WRAP(fcntl) WRAP(getrusage) WRAP(ioctl) WRAP(kill) WRAP(mkdir)
WRAP(open) WRAP(poll) WRAP(prctl) WRAP(ptrace) WRAP(read) WRAP(recvmsg) WRAP(sendfile) WRAP(sendmsg)
WRAP(symlink) WRAP(wait4) WRAP(write) WRAP_AS(pread, pread64) WRAP_AS(prlimit, prlimit64)

_Noreturn void _exit(int status)
{
    for (;;)
        call(__NR_exit_group, status, 0, 0, 0);
}

_Noreturn void __stack_chk_fail(void)
{
    _exit(1);
}

int waitpid(int pid, int *status, int options)
{
    return wait4(pid, (long)status, options, 0);
}

/* The kernel's signal set is one word, which is the start of the library's. */
int sigemptyset(unsigned long *set)
{
    return *set = 0;
}

int sigaddset(unsigned long *set, int signal)
{
    *set |= 1UL << (signal - 1);
    return 0;
}

int signalfd(int fd, const unsigned long *set, int flags)
{
    return call(__NR_signalfd4, fd, (long)set, sizeof *set, flags);
}

/* The kernel numbers a process's CPU clock by its pid. */
int clock_getcpuclockid(int pid, int *clock)
{
    *clock = ~(unsigned)pid << 3 | 2;
    return 0;
}

void *memcpy(void *to, const void *from, size_t size)
{
    void *next = to;
    __asm__ volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(size) : : "memory");
    return to;
}

void *memset(void *to, int byte, size_t size)
{
    void *next = to;
    __asm__ volatile("rep stosb" : "+D"(next), "+c"(size) : "a"(byte) : "memory");
    return to;
}

/* The kernel leaves the count of arguments on the stack, and then the arguments. */
__attribute__((used)) static _Noreturn void begin(long *stack)
{
    call(__NR_getrandom, (long)&__stack_chk_guard, sizeof __stack_chk_guard, 0, 0);
    _exit(main(*stack, (char **)(stack + 1)));
}

__asm__(".text\n.globl _start\n_start: mov %rsp, %rdi; call begin");
