#include "filter.h"

#include <asm/termbits.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "report.h"
#include "stand_in.h"
#include "syscalls.h"

_Static_assert(sizeof(long) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "the filter is written for 64-bit little-endian machines");

#define BITS(argument, mask, value) SCMP_CMP64(argument, SCMP_CMP_MASKED_EQ, mask, value)
#define EQUALS(argument, value) SCMP_CMP64(argument, SCMP_CMP_EQ, value)
#define NUMBER_OFFSET offsetof(struct seccomp_data, nr)
#define ARGUMENT_OFFSET(index) (offsetof(struct seccomp_data, args) + (index) * sizeof(uint64_t))

enum {
    SANDBOX_ID = 1000, /* as in namespaces.c */
    ANY_NAMESPACE = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC |
                    CLONE_NEWUTS | CLONE_NEWCGROUP,
    ANY_CREATION = O_CREAT | (O_TMPFILE & ~O_DIRECTORY),
    SOCKET_TYPE = 0xf, /* without its flags */
    SET_ID = S_ISUID | S_ISGID,
    KEEPS_NAMESPACES = CLONE_FILES | CLONE_FS | CLONE_SYSVSEM,
};

/* One value of an allowed call's second argument that is refused after all. */
struct exception {
    unsigned call, value;
};

static const struct exception common_exceptions[] = {
    /* Typing into a terminal, in case one ever leaks in. */
    {SYS_ioctl, TIOCSTI},
    {SYS_ioctl, TIOCLINUX},
    /* Taking space beyond a file's end, which RLIMIT_FSIZE does not see. */
    {SYS_fallocate, FALLOC_FL_KEEP_SIZE},
    {SYS_fallocate, FALLOC_FL_KEEP_SIZE | FALLOC_FL_ZERO_RANGE},
    {SYS_fallocate, FALLOC_FL_KEEP_SIZE | FALLOC_FL_UNSHARE_RANGE},
};

/* Without a pid namespace: having the kernel signal a process, and holding up the host's opens. */
static const struct exception landlock_exceptions[] = {
    {SYS_fcntl, F_SETOWN},
    {SYS_fcntl, F_SETOWN_EX},
    {SYS_fcntl, F_SETLEASE},
};

/* Landlock does not cover ioctl on ordinary files, through which their owner can change them. These
 * are about a descriptor, or about a terminal, which can only be the sandbox's own. */
static const unsigned harmless_ioctls[] = {
    FIONREAD,  FIONBIO,   FIOCLEX,   FIONCLEX,  TCGETS,   TCSETS,  TCSETSW,  TCSETSF,    TCGETS2,
    TCSETS2,   TCSETSW2,  TCSETSF2,  TCFLSH,    TCSBRK,   TCXONC,  TIOCOUTQ, TIOCGWINSZ, TIOCSWINSZ,
    TIOCGPGRP, TIOCSPGRP, TIOCSCTTY, TIOCNOTTY, TIOCGSID, TIOCPKT, TIOCGPTN, TIOCSPTLCK,
};

/* Calls that take the ids of users or groups, and in which arguments. */
static const struct id_taker {
    unsigned call, first, count;
} id_takers[] = {
    {SYS_setuid, 0, 1},    {SYS_setgid, 0, 1},    {SYS_setreuid, 0, 2}, {SYS_setregid, 0, 2},
    {SYS_setresuid, 0, 3}, {SYS_setresgid, 0, 3}, {SYS_fchown, 1, 2},   {SYS_fchownat, 2, 2},
#ifdef SYS_chown
    {SYS_chown, 1, 2},     {SYS_lchown, 1, 2},
#endif
};

/* A set-id file in a shared folder would run as that folder's owner, who may be root. */
static const struct mode_setter {
    const char *name;
    unsigned mode; /* which argument */
    bool opens;
} mode_setters[] = {
    {"open", 2, true},     {"openat", 3, true}, {"creat", 1, false},  {"mknod", 1, false},
    {"mknodat", 2, false}, {"chmod", 1, false}, {"fchmod", 1, false}, {"fchmodat", 2, false},
};

static void check(int result)
{
    errno = -result;
    must(result, "compile the system call filter");
}

/* A name that this architecture lacks is skipped. */
static void add_rule(scmp_filter_ctx rules, uint32_t action, const char *name, unsigned count,
                     const struct scmp_arg_cmp conditions[])
{
    int call = seccomp_syscall_resolve_name(name);
    if (call >= 0)
        check(seccomp_rule_add_array(rules, action, call, count, conditions));
}

static void add_if(scmp_filter_ctx rules, uint32_t action, const char *name,
                   struct scmp_arg_cmp condition)
{
    add_rule(rules, action, name, 1, &condition);
}

static void add_all(scmp_filter_ctx rules, uint32_t action, const char *names)
{
    char name[32];
    for (int length = 0; sscanf(names, "%31s%n", name, &length) == 1; names += length)
        add_rule(rules, action, name, 0, NULL);
}

static void refuse_set_id(scmp_filter_ctx rules, const struct mode_setter *call)
{
    add_if(rules, SCMP_ACT_ERRNO(EPERM), call->name, BITS(call->mode, S_ISUID, S_ISUID));
    add_if(rules, SCMP_ACT_ERRNO(EPERM), call->name, BITS(call->mode, S_ISGID, S_ISGID));
}

static void allow_plain_modes(scmp_filter_ctx rules, const struct mode_setter *call)
{
    add_if(rules, SCMP_ACT_ALLOW, call->name, BITS(call->mode, SET_ID, 0));
    if (call->opens) /* the mode may be garbage if nothing is created */
        add_if(rules, SCMP_ACT_ALLOW, call->name, BITS(call->mode - 1, ANY_CREATION, 0));
    else
        refuse_set_id(rules, call);
}

static scmp_filter_ctx start_rules(uint32_t default_action)
{
    scmp_filter_ctx rules = seccomp_init(default_action);
    check(rules ? 0 : -ENOMEM);
    check(seccomp_attr_set(rules, SCMP_FLTATR_CTL_OPTIMIZE, 2)); /* a binary search */
    return rules;
}

static scmp_filter_ctx common_rules(void)
{
    scmp_filter_ctx rules = start_rules(SCMP_ACT_ERRNO(ENOSYS));
    /* Other ABIs, such as 32-bit x86, have calls that hide their arguments. */
    check(seccomp_attr_set(rules, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
    add_all(rules, SCMP_ACT_ALLOW, calls_always_allowed);
    add_if(rules, SCMP_ACT_ALLOW, "clone", BITS(0, ANY_NAMESPACE, 0));
    add_if(rules, SCMP_ACT_ALLOW, "unshare", BITS(0, ~(uint64_t)KEEPS_NAMESPACES, 0));
    add_if(rules, SCMP_ACT_ALLOW, "personality", BITS(0, ~(uint64_t)ADDR_NO_RANDOMIZE, 0));
    add_if(rules, SCMP_ACT_ALLOW, "personality", EQUALS(0, 0xffffffff)); /* only asks */
    return rules;
}

/* libseccomp cannot say "all but this value", so these instructions go in front of its own. They
 * compare 32 bits, as the kernel does: the upper half must not be a way around. */
static void add_exceptions(struct sock_fprog *program, const struct exception *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct sock_filter test[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, NUMBER_OFFSET),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, list[i].call, 0, 3),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, ARGUMENT_OFFSET(1)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, list[i].value, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        };
        memcpy(program->filter + program->len, test, sizeof test);
        program->len += COUNT(test);
    }
}

/* A user namespace calls any id but its own invalid. An ordinary user on the host is told EPERM,
 * which is the error that programs are prepared for. */
static void refuse_other_ids(struct sock_fprog *program, const struct id_taker *taker)
{
    enum { EACH = 4 }; /* instructions for an argument */
    struct sock_filter *next = program->filter + program->len;
    *next++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, NUMBER_OFFSET);
    *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, taker->call, 0,
                                           EACH * taker->count);
    for (unsigned i = taker->first; i < taker->first + taker->count; i++, next += EACH) {
        const struct sock_filter test[EACH] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, ARGUMENT_OFFSET(i)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SANDBOX_ID, 2, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)-1, 1, 0), /* "as it is" */
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        };
        memcpy(next, test, sizeof test);
    }
    program->len = (unsigned short)(next - program->filter);
}

static void supervise_stand_ins(scmp_filter_ctx rules, const char *name)
{
    uint64_t first = FIRST_STAND_IN_FD, mask = ~(uint64_t)(STAND_IN_FDS - 1);
    add_if(rules, SCMP_ACT_NOTIFY, name, BITS(0, mask, first));
    add_if(rules, SCMP_ACT_ALLOW, name, SCMP_CMP64(0, SCMP_CMP_LT, first));
    add_if(rules, SCMP_ACT_ALLOW, name, SCMP_CMP64(0, SCMP_CMP_GE, first + STAND_IN_FDS));
}

static struct sock_fprog new_program(void)
{
    struct sock_fprog program = {.filter = allocate(BPF_MAXINSNS, sizeof *program.filter)};
    add_exceptions(&program, common_exceptions, COUNT(common_exceptions));
    return program;
}

static void compile(struct sock_fprog *program, scmp_filter_ctx rules)
{
    int fd = must(memfd_create("filter", MFD_CLOEXEC), "compile the system call filter");
    check(seccomp_export_bpf(rules, fd));
    size_t room = (BPF_MAXINSNS - program->len) * sizeof *program->filter;
    int size = must(pread(fd, program->filter + program->len, room, 0), "read the filter");
    program->len += (unsigned short)((size_t)size / sizeof *program->filter);
    close(fd);
    seccomp_release(rules);
    malloc_trim(0); /* or every fork would copy, and then tidy, what libseccomp has freed */
}

const struct sock_fprog *filter_for_namespaces(void)
{
    static struct sock_fprog program;
    if (program.filter)
        return &program;
    scmp_filter_ctx rules = common_rules();
    add_all(rules, SCMP_ACT_ALLOW, calls_allowed_in_namespaces);
    for (size_t i = 0; i < COUNT(mode_setters); i++)
        allow_plain_modes(rules, &mode_setters[i]);
    add_if(rules, SCMP_ACT_ALLOW, "socket", EQUALS(0, AF_UNIX));
    add_if(rules, SCMP_ACT_ALLOW, "socket", EQUALS(0, AF_INET));
    add_if(rules, SCMP_ACT_ALLOW, "socket", EQUALS(0, AF_INET6));
    const struct scmp_arg_cmp routes[] = {EQUALS(0, AF_NETLINK), EQUALS(2, NETLINK_ROUTE)};
    add_rule(rules, SCMP_ACT_ALLOW, "socket", COUNT(routes), routes);
    program = new_program();
    for (size_t i = 0; i < COUNT(id_takers); i++)
        refuse_other_ids(&program, &id_takers[i]);
    compile(&program, rules);
    return &program;
}

const struct sock_fprog *filter_for_landlock(void)
{
    static struct sock_fprog program;
    if (program.filter)
        return &program;
    scmp_filter_ctx rules = common_rules();
    add_all(rules, SCMP_ACT_NOTIFY, calls_supervised);
    add_all(rules, SCMP_ACT_ERRNO(ENOTSUP), calls_unsupported);
    add_all(rules, SCMP_ACT_ERRNO(EACCES), "socket");
    /* One of a pair of datagram sockets could still send to any socket of the host's. */
    const struct scmp_arg_cmp streams[] = {EQUALS(0, AF_UNIX), BITS(1, SOCKET_TYPE, SOCK_STREAM)};
    const struct scmp_arg_cmp packets[] = {EQUALS(0, AF_UNIX),
                                           BITS(1, SOCKET_TYPE, SOCK_SEQPACKET)};
    add_rule(rules, SCMP_ACT_ALLOW, "socketpair", COUNT(streams), streams);
    add_rule(rules, SCMP_ACT_ALLOW, "socketpair", COUNT(packets), packets);
    add_if(rules, SCMP_ACT_ALLOW, "prlimit64", EQUALS(0, 0));
    add_if(rules, SCMP_ACT_NOTIFY, "prlimit64", SCMP_CMP64(0, SCMP_CMP_NE, 0));
    supervise_stand_ins(rules, "fstat");
    supervise_stand_ins(rules, "newfstatat");
    for (size_t i = 0; i < COUNT(harmless_ioctls); i++)
        add_if(rules, SCMP_ACT_ALLOW, "ioctl", EQUALS(1, harmless_ioctls[i]));
    program = new_program();
    add_exceptions(&program, landlock_exceptions, COUNT(landlock_exceptions));
    compile(&program, rules);
    return &program;
}

const struct sock_fprog *filter_for_gvisor(void)
{
    static struct sock_fprog program;
    if (program.filter)
        return &program;
    scmp_filter_ctx rules = start_rules(SCMP_ACT_ALLOW);
    for (size_t i = 0; i < COUNT(mode_setters); i++)
        refuse_set_id(rules, &mode_setters[i]);
    program = new_program();
    compile(&program, rules);
    return &program;
}

const struct sock_fprog *filter_for_gvisor_guest(void)
{
    static struct sock_fprog program;
    scmp_filter_ctx rules = start_rules(SCMP_ACT_ALLOW);
    add_all(rules, SCMP_ACT_ERRNO(ENOSYS), "clone3 mount setns umount2");
    add_if(rules, SCMP_ACT_ERRNO(EPERM), "clone", BITS(0, CLONE_NEWUSER, CLONE_NEWUSER));
    add_if(rules, SCMP_ACT_ERRNO(EPERM), "unshare", BITS(0, CLONE_NEWUSER, CLONE_NEWUSER));
    program = new_program();
    compile(&program, rules);
    return &program;
}

int filter_enforce(const struct sock_fprog *filter, unsigned flags)
{
    return must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, filter),
                "enforce the system call filter");
}
