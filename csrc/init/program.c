/* The program that the init of a forked guest becomes, with no privilege. See `handover.c`. */
#include "init.h"

int main(int argc, char **argv)
{
    struct sandbox sandbox;
    if (argc == 2 && resume_as_init_program(&sandbox, argv) == 0)
        supervise(&sandbox);
    report_failure(CONTROL_FD, SB_SETUP_FAILED, "guard init", NULL);
    return 1;
}
