#include "parcel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct envelope {
    struct msghdr header;
    struct iovec byte;
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(PARCEL_MAX_FDS * sizeof(int))];
};

static void address(struct envelope *envelope, void *kind, size_t count)
{
    memset(envelope, 0, sizeof *envelope);
    envelope->byte = (struct iovec){.iov_base = kind, .iov_len = 1};
    envelope->header.msg_iov = &envelope->byte;
    envelope->header.msg_iovlen = 1;
    envelope->header.msg_control = envelope->rights;
    envelope->header.msg_controllen = CMSG_SPACE(count * sizeof(int));
}

bool parcel_send(int socket, const struct parcel *parcel)
{
    char kind = parcel->kind;
    struct envelope envelope;
    address(&envelope, &kind, parcel->count);
    struct cmsghdr *rights = (struct cmsghdr *)envelope.rights;
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(parcel->count * sizeof(int));
    memcpy(CMSG_DATA(rights), parcel->fds, parcel->count * sizeof(int));
    return TEMP_FAILURE_RETRY(sendmsg(socket, &envelope.header, MSG_NOSIGNAL)) == 1;
}

bool parcel_receive(int socket, struct parcel *parcel)
{
    struct envelope envelope;
    address(&envelope, &parcel->kind, PARCEL_MAX_FDS);
    /* Without the padding, in which the kernel would put one descriptor too many. */
    envelope.header.msg_controllen = CMSG_LEN(sizeof parcel->fds);
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC));
    if (size == 0)
        errno = EPIPE;
    if (size <= 0)
        return false;

    parcel->count = 0;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        parcel->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(parcel->fds, CMSG_DATA(rights), parcel->count * sizeof(int));
    }
    return true;
}

int parcel_receive_one(int socket)
{
    struct parcel parcel;
    if (!parcel_receive(socket, &parcel))
        return -1;
    if (parcel.count == 1)
        return parcel.fds[0];
    parcel_close(&parcel);
    errno = EMFILE; /* the kernel drops those that we have no room for */
    return -1;
}

void parcel_close(const struct parcel *parcel)
{
    for (size_t i = 0; i < parcel->count; i++)
        close(parcel->fds[i]);
}
