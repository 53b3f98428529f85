/* The system call policy: names, separated by spaces. A call that is neither here nor in a rule
 * of filter.c fails with ENOSYS, which makes programs fall back to an older way. Among those are
 * clone3 and openat2, whose arguments a filter cannot see, io_uring, keyrings, bpf, perf,
 * userfaultfd, and everything about mounts, namespaces, modules and clocks. */
#pragma once

/* These affect only the caller, or files that it was able to open. */
static const char calls_always_allowed[] =
    /* files */
    "access chdir close close_range copy_file_range dup dup2 dup3 faccessat faccessat2 fadvise64 "
    "fallocate fchdir fcntl fdatasync flock fstatfs fsync ftruncate getcwd getdents "
    "getdents64 lseek lstat pipe pipe2 pread64 preadv "
    "preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv "
    "sendfile splice stat statfs statx sync sync_file_range "
    "syncfs tee umask write writev fgetxattr flistxattr "
    /* waiting */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "futex futex_waitv io_cancel io_destroy io_getevents io_setup io_submit poll ppoll pselect6 "
    "select "
    /* memory */
    "brk get_mempolicy madvise mbind membarrier memfd_create mincore mlock mlock2 mlockall mmap "
    "mprotect mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect "
    "set_mempolicy "
    /* processes; the kernel keeps tracing within a Landlock domain or pid namespace */
    "arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu getpgid "
    "getpgrp getpid getppid getpriority getrandom getrlimit getrusage getsid gettid ioprio_get "
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self prctl process_vm_readv "
    "process_vm_writev ptrace restart_syscall rseq sched_get_priority_max sched_get_priority_min "
    "sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_yield seccomp set_robust_list set_tid_address setpgid setrlimit setsid sysinfo uname "
    "vfork wait4 waitid "
    /* users, among which there is no other to become */
    "getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid "
    "setgroups setregid setresgid setresuid setreuid setuid "
    /* signals and time */
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep pause "
    "rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait "
    "setitimer sigaltstack signalfd signalfd4 time timer_create timer_delete timer_getoverrun "
    "timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times "
    /* sockets that are already open */
    "getpeername getsockname getsockopt recvfrom recvmmsg recvmsg sendmmsg sendmsg sendto "
    "setsockopt shutdown";

/* These name a file, process, address or IPC object that only namespaces keep private, or else are
 * supervised in some cases where there are none. */
static const char calls_allowed_in_namespaces[] =
    "ioctl link linkat mkdir mkdirat rename renameat renameat2 rmdir symlink symlinkat unlink "
    "unlinkat fstat newfstatat "
    "accept accept4 bind connect listen socketpair "
    "chown fchown fchownat lchown futimesat utime utimensat utimes truncate "
    "fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr lsetxattr "
    "removexattr setxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch "
    "kill pidfd_open pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo tgkill tkill "
    "ioprio_set prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler "
    "setpriority "
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv "
    "msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget";

/* Without namespaces, these wait for the warden's supervisor. */
static const char calls_supervised[] =
    "chmod chown creat fchmod fchmodat fchown fchownat lchown link linkat mkdir mkdirat mknod "
    "mknodat open openat rename renameat renameat2 rmdir symlink symlinkat truncate unlink "
    "unlinkat utimensat "
    "kill rt_sigqueueinfo rt_tgsigqueueinfo sched_setaffinity sched_setattr sched_setparam "
    "sched_setscheduler setpriority tgkill tkill";

/* And these fail as on a file system without extended attributes. */
static const char calls_unsupported[] =
    "fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr lsetxattr "
    "removexattr setxattr";
