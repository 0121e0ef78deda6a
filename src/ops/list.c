#include "ops/list.h"

#include <pthread.h>
#include <string.h>

#include "base/integer.h"
#include "base/map.h"

/* A family is an array of records that ends with {0}. Each folder lists its own. */
#define HR_FAMILY(name) extern const hr_op hr_##name##_ops[];
#include "ops/families.inc"
#undef HR_FAMILY

#define HR_FAMILY(name) hr_##name##_ops,
static const hr_op *const families[] = {
#include "ops/families.inc"
};
#undef HR_FAMILY

enum { TABLE_SIZE = 1024 }; /* a power of two, well above the number of operators */

static const hr_op *by_name[TABLE_SIZE];
static pthread_once_t by_name_once = PTHREAD_ONCE_INIT;

const hr_op *hr_op_at(int index) {
    for (int family = 0; family < HR_COUNT_OF(families); family++)
        for (const hr_op *op = families[family]; op->name; op++)
            if (index-- == 0) return op;
    return NULL;
}

static const hr_op **probe(const char *name) {
    for (uint64_t i = hr_hash(0, name, strlen(name));; i++) {
        const hr_op **entry = &by_name[i % TABLE_SIZE];
        if (!*entry || strcmp((*entry)->name, name) == 0) return entry;
    }
}

static void fill_table(void) {
    for (int family = 0; family < HR_COUNT_OF(families); family++)
        for (const hr_op *op = families[family]; op->name; op++) *probe(op->name) = op;
}

const hr_op *hr_op_find(const char *name) {
    pthread_once(&by_name_once, fill_table);
    return *probe(name);
}
