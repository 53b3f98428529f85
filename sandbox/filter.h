/* The system call filters. Each is compiled on first use and kept. */
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV /* headers before Linux 5.19 */
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif

const struct sock_fprog *filter_for_namespaces(void);
const struct sock_fprog *filter_for_landlock(void);

/* For runsc itself, which has its own filters. This one only keeps it from making set-id files. */
const struct sock_fprog *filter_for_gvisor(void);

/* For commands inside gVisor. It only forbids namespaces and mounts. */
const struct sock_fprog *filter_for_gvisor_guest(void);

/* Confines the calling process. Returns what seccomp(2) does for these flags. */
int filter_enforce(const struct sock_fprog *filter, unsigned flags);
