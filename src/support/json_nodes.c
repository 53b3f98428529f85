#include "json_nodes.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>

#include <cjson/cJSON.h>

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

void json_nodes_install(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){take, give_back});
}
