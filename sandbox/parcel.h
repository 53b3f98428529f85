/* A parcel is one byte and some descriptors, sent over a unix socket. The host uses these too. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { PARCEL_MAX_FDS = 5 };

struct parcel {
    char kind;
    size_t count; /* at least 1 when sending */
    int fds[PARCEL_MAX_FDS];
};

/* Both return false and set errno on failure. The end of input counts as EPIPE. */
bool parcel_send(int socket, const struct parcel *parcel);
bool parcel_receive(int socket, struct parcel *parcel);

/* The descriptor in a parcel that should hold one, or -1. */
int parcel_receive_one(int socket);

void parcel_close(const struct parcel *parcel);
