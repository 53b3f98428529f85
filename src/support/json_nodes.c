#include "json_nodes.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>

/* A sanitizer cannot see inside the block, so it gets nearly every node. */
#ifdef MOONPOOL_SANITIZE
#define BLOCK_SIZE 256
#else
#define BLOCK_SIZE 32768
#endif

static alignas(cJSON) char block[BLOCK_SIZE];
static size_t used, live_count;

static void *take(size_t size)
{
    if (size >= BLOCK_SIZE - used) {
        return malloc(size);
    }
    size_t rounded = (size / alignof(cJSON) + 1) * alignof(cJSON);
    live_count++;
    used += rounded;
    return block + used - rounded;
}

static void give_back(void *node)
{
    if ((uintptr_t)node - (uintptr_t)block >= BLOCK_SIZE) {
        free(node);
    } else if (--live_count == 0) {
        used = 0;
    }
}

/* The hooks are the whole process's, and a user's C module may use cJSON too, so they are set only
 * for the call. */
static cJSON_Hooks hooks = {take, give_back};

cJSON *json_nodes_parse(const char *text, size_t length)
{
    cJSON_InitHooks(&hooks);
    cJSON *tree = cJSON_ParseWithLength(text, length);
    cJSON_InitHooks(NULL);
    return tree;
}

void json_nodes_delete(cJSON *tree)
{
    if (tree) {
        cJSON_InitHooks(&hooks);
        cJSON_Delete(tree);
        cJSON_InitHooks(NULL);
    }
}
