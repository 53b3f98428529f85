/* Exact conversions between JSON numbers and C, whatever the locale. */
#ifndef MOONPOOL_JSON_NUMBER_H
#define MOONPOOL_JSON_NUMBER_H

#include <stddef.h>

#define JSON_NUMBER_SIZE 32

struct json_number {
    enum { JSON_INTEGER, JSON_BIG_INTEGER, JSON_FLOAT } kind;
    long long integer;
    double real;   /* infinite if the number is too large */
    size_t length; /* of the text */
};

/* Reads the number at `text`, which json_scan has accepted. */
struct json_number json_read_number(const char *text);

void json_write_integer(char out[static JSON_NUMBER_SIZE], long long number);

/* Writes a finite number so that it reads back as the same float, never as an integer. */
void json_write_float(char out[static JSON_NUMBER_SIZE], double number);

#endif
