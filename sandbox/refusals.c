#include "refusals.h"

#include <stdio.h>
#include <string.h>

#include "report.h"

enum { MAX_REFUSALS = 8 };

static char lines[MAX_REFUSALS][PATH_MAX];
static size_t count;

void refusals_note(const struct place *place)
{
    const struct record *guard = place->guard;
    if (!guard || count == MAX_REFUSALS)
        return;
    snprintf(lines[count], sizeof lines[count], "%s %s/%s", guard->key, guard->value, guard->path);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(lines[i], lines[count]) == 0)
            return;
    }
    count++;
}

void refusals_report(void)
{
    for (size_t i = 0; i < count; i++)
        report("refused %s", lines[i]);
    count = 0;
}
