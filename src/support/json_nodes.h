/* Memory for cJSON's trees. A tree lasts only until its Lua values are made, so most fit in one
 * block that is used again and again, which costs far less than a malloc for each node. */
#ifndef MOONPOOL_JSON_NODES_H
#define MOONPOOL_JSON_NODES_H

#include <cjson/cJSON.h>

/* cJSON_ParseWithLength, and cJSON_Delete for what that gives. */
cJSON *json_nodes_parse(const char *text, size_t length);
void json_nodes_delete(cJSON *tree);

#endif
