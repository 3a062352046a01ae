/* The spawner, in `spawner/`. It is privileged, and never runs a guest's code. */
#pragma once
#include "init.h"

/* cgroup.c */
int make_cgroup(const struct sb_spawn *request, struct cgroup *cgroup, const char **subject);
void close_cgroup(struct cgroup *cgroup);

/* root.c */
int build_root(char **words, int word_count, const char **subject);

/* requests.c: returns true in a forked guest, and false when the supervisor is done or gone. */
bool serve_requests(int supervisor);
