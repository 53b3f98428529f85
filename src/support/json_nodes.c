#include "json_nodes.h"

#include <stdalign.h>
#include <stdlib.h>
#include <sys/param.h>

/* For ASan, each node and string is a block of its own, of just its size. */
#ifdef MOONPOOL_SANITIZE
enum { USUAL_SIZE = 0 };
#else
enum { USUAL_SIZE = 1024 }; /* the largest that malloc keeps at hand */
#endif

struct json_block {
    struct json_block *previous;
    alignas(cJSON) char bytes[];
};

/* The tree that is being parsed. cJSON passes its hooks no context. */
static struct json_block *latest;
static size_t used, capacity;

static void *take(size_t size)
{
    size_t start = roundup(used, alignof(cJSON));
    if (start + size > capacity) {
        size_t wanted = MAX(size, (size_t)USUAL_SIZE);
        struct json_block *block = malloc(sizeof *block + wanted);
        if (!block) {
            return NULL;
        }
        block->previous = latest;
        latest = block;
        capacity = wanted;
        start = 0;
    }
    used = start + size;
    return latest->bytes + start;
}

static void leave(void *unused)
{
}

/* The hooks are the whole process's, and a user's C module may use cJSON too, so they are set only
 * for the call. */
const cJSON *json_nodes_parse(struct json_block **blocks, const char *text, size_t length)
{
    cJSON_InitHooks(&(cJSON_Hooks){take, leave});
    const cJSON *tree = cJSON_ParseWithLength(text, length);
    cJSON_InitHooks(NULL);
    *blocks = latest;
    latest = NULL;
    used = capacity = 0;
    return tree;
}

void json_nodes_free(struct json_block *blocks)
{
    while (blocks) {
        struct json_block *previous = blocks->previous;
        free(blocks);
        blocks = previous;
    }
}
