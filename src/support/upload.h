/* A request's body, which libcurl sends from where it lies, in one piece or many. */
#ifndef MOONPOOL_UPLOAD_H
#define MOONPOOL_UPLOAD_H

#include <curl/curl.h>

struct piece {
    const char *data;
    size_t length;
};

/* Start with the first two fields set, and the others zero. */
struct upload {
    const struct piece *pieces;
    size_t count;         /* 0 for no body */
    size_t index, offset; /* of the next byte to send */
};

/* The upload and its pieces must outlive the handle. */
void upload_attach(struct upload *upload, CURL *easy);

#endif
