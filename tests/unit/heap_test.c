#include "support/heap.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

enum { BLOCKS = 500, STEPS = 50000, LARGEST = 800, TABLE_TYPE = 5 };

static unsigned char *blocks[BLOCKS];
static size_t sizes[BLOCKS];

/* Each block is filled with its own number, so one that overlaps another is noticed. */
static void resize(size_t index, size_t size)
{
    size_t kept = size < sizes[index] ? size : sizes[index];
    size_t old_size = blocks[index] ? sizes[index] : TABLE_TYPE;
    unsigned char *block = heap_resize(NULL, blocks[index], old_size, size);
    assert_int_equal(block == NULL, size == 0);
    assert_int_equal((uintptr_t)block % _Alignof(max_align_t), 0);

    unsigned char expected[LARGEST];
    memset(expected, (int)index, sizeof expected);
    if (block) {
        assert_memory_equal(block, expected, kept);
        memcpy(block, expected, size);
    }
    blocks[index] = block;
    sizes[index] = size;
}

static void blocks_keep_their_bytes_through_any_resizing(void **state)
{
    uint64_t random = 1;
    for (int step = 0; step < STEPS; step++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        resize((random >> 20) % BLOCKS, random >> 62 ? (random >> 40) % LARGEST : 0);
    }
    for (size_t index = 0; index < BLOCKS; index++)
        resize(index, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_keep_their_bytes_through_any_resizing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
