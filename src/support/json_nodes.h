/* Memory for cJSON's trees. A tree lasts only until its Lua values are made, so most fit in one
 * block that is used again and again, which costs far less than a malloc for each node. */
#ifndef MOONPOOL_JSON_NODES_H
#define MOONPOOL_JSON_NODES_H

/* Call it before the first tree is made. */
void json_nodes_install(void);

#endif
