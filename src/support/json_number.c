#include "json_number.h"

#include <errno.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A script may call os.setlocale, and the decimal point must not follow it.
 * Returns the locale to restore. */
static locale_t use_c_locale(void)
{
    static locale_t c_locale;
    if (!c_locale) {
        c_locale = newlocale(LC_ALL_MASK, "C", NULL);
    }
    return uselocale(c_locale);
}

struct json_number json_read_number(const char *text)
{
    char *end;
    errno = 0;
    struct json_number number = {.integer = strtoll(text, &end, 10)};
    number.kind = errno == ERANGE ? JSON_BIG_INTEGER : JSON_INTEGER;
    if (*end == '.' || *end == 'e' || *end == 'E') {
        locale_t previous = use_c_locale();
        number.kind = JSON_FLOAT;
        number.real = strtod(text, &end);
        uselocale(previous);
    }
    number.length = (size_t)(end - text);
    return number;
}

/* Returns where the digits end. */
static char *write_digits(char *out, unsigned long long number)
{
    if (number >= 10) {
        out = write_digits(out, number / 10);
    }
    *out = (char)('0' + number % 10);
    return out + 1;
}

void json_write_integer(char out[static JSON_NUMBER_SIZE], long long number)
{
    unsigned long long magnitude = (unsigned long long)number;
    *out = '-';
    *write_digits(out + (number < 0), number < 0 ? -magnitude : magnitude) = '\0';
}

/* Each event has a time in whole milliseconds, and printf takes longer over it than the rest of the
 * event does. Up to 15 digits, this gives what printf would. */
static bool write_thousandths(char out[static JSON_NUMBER_SIZE], double number)
{
    long long thousandths = number >= 1 && number < 1e12 ? llround(number * 1000) : -1;
    if (thousandths < 0 || (double)thousandths / 1000 != number) {
        return false;
    }
    out = write_digits(out, (unsigned long long)thousandths / 1000);
    *out++ = '.';
    long long rest = thousandths % 1000;
    do {
        *out++ = (char)('0' + rest / 100);
        rest = rest % 100 * 10;
    } while (rest > 0);
    *out = '\0';
    return true;
}

void json_write_float(char out[static JSON_NUMBER_SIZE], double number)
{
    if (write_thousandths(out, number)) {
        return;
    }
    locale_t previous = use_c_locale();
    int length;
    int digits = DBL_DIG;
    do {
        length = snprintf(out, JSON_NUMBER_SIZE, "%.*g", digits, number);
    } while (digits++ < DBL_DECIMAL_DIG && strtod(out, NULL) != number);
    uselocale(previous);
    if (!strpbrk(out, ".e")) {
        memcpy(out + length, ".0", sizeof ".0");
    }
}
