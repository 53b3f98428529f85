#include "upload.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define LARGEST_BUFFER ((size_t)512 * 1024)

static size_t on_read(char *buffer, size_t unit, size_t room, void *pointer)
{
    (void)unit;
    struct upload *upload = pointer;
    size_t filled = 0;
    while (filled < room && upload->index < upload->count) {
        const struct piece *piece = &upload->pieces[upload->index];
        size_t size = MIN(piece->length - upload->offset, room - filled);
        memcpy(buffer + filled, piece->data + upload->offset, size);
        filled += size;
        upload->offset += size;
        if (upload->offset == piece->length) {
            upload->index++;
            upload->offset = 0;
        }
    }
    return filled;
}

/* libcurl starts again if a kept connection turns out to be closed. */
static int on_seek(void *pointer, curl_off_t offset, int origin)
{
    struct upload *upload = pointer;
    if (offset != 0 || origin != SEEK_SET) {
        return CURL_SEEKFUNC_FAIL;
    }
    upload->index = upload->offset = 0;
    return CURL_SEEKFUNC_OK;
}

void upload_attach(struct upload *upload, CURL *easy)
{
    if (upload->count == 0) {
        return;
    }
    size_t length = 0;
    for (size_t i = 0; i < upload->count; i++) {
        length += upload->pieces[i].length;
    }
    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)length);
    /* Each buffer's worth takes a turn of the loop. libcurl raises a small size to 16 KB. */
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)MIN(length, LARGEST_BUFFER));
    if (upload->count == 1) {
        /* This way a short body leaves in the same packet as the headers. */
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, upload->pieces[0].data);
        return;
    }
    curl_easy_setopt(easy, CURLOPT_POST, 1L);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(easy, CURLOPT_READDATA, upload);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, on_seek);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, upload);
}
