/* Memory for cJSON's trees. A tree lasts only until its Lua values are made, so its nodes are cut
 * from a few blocks and freed together, which costs far less than a malloc and a free for each. */
#ifndef MOONPOOL_JSON_NODES_H
#define MOONPOOL_JSON_NODES_H

#include <cjson/cJSON.h>

struct json_block;

/* cJSON_ParseWithLength. The tree lies in a chain that is left in `blocks`, even on failure. */
const cJSON *json_nodes_parse(struct json_block **blocks, const char *text, size_t length);

void json_nodes_free(struct json_block *blocks);

#endif
