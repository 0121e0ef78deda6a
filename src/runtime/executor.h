/* Running programs. An executor holds one caller's working memory and plans; a runner holds what
 * that caller needs for one unit. */
#ifndef HR_RUNTIME_EXECUTOR_H
#define HR_RUNTIME_EXECUTOR_H

#include "plan/plan.h"
#include "tensor/growing.h"

typedef struct hr_runner hr_runner;

enum { HR_DEEPEST_BODY = 128, HR_RECENT_SHAPES = 32 };

typedef struct hr_arena {
    void *memory;
    size_t size;
} hr_arena;

typedef struct hr_executor {
    hr_cache *plans;
    hr_cache *store;         /* borrowed: packed weights and primitives */
    hr_spare_caches *spares; /* borrowed; NULL where no KV cache grows */
    hr_arena *arenas;        /* one per depth of body */
    size_t arena_count;
    int64_t *key; /* room in which a plan's key is built */
    size_t key_capacity;
    uint64_t run_count;
    atomic_bool is_cancelled;
    size_t bytes_taken, machine_bytes; /* by the run in progress, and the default limit of that */
    size_t packed_in_use;              /* bytes, by the latest plan of each segment */

    bool adapts_budget; /* whether few plans are kept while shapes seldom come again */
    int shape_churn;    /* rises with new shapes, and falls with recent ones */
    uint64_t recent_shapes[HR_RECENT_SHAPES], new_shape_count, last_noted_run;
} hr_executor;

hr_status hr_executor_init(hr_executor *executor, hr_cache *store, size_t plan_budget);
/* Frees the plans and the arenas, after its runners have been trimmed. */
void hr_executor_trim(hr_executor *executor);
/* After its runners have been destroyed, and before its store is. */
void hr_executor_clear(hr_executor *executor);

/* Replaces an arena with one of at least `bytes`. */
hr_status hr_executor_grow_arena(hr_executor *executor, int depth, size_t bytes);

/* Replaces *plan, which may be NULL, with that of the executor's key, and evicts what the budgets
 * then have no room for. */
hr_status hr_executor_change_plan(hr_executor *executor, size_t key_size, hr_cache_maker *make,
                                  void *argument, const hr_cache_item **plan);
/* Hands such a plan back. Accepts NULL. */
void hr_executor_let_go(hr_executor *executor, const hr_cache_item *plan);
/* Adds to the item of a new plan what that holds of the store. */
hr_status hr_executor_weigh_plan(hr_cache_item *item);

/* A runner's state for one program of its unit. */
typedef struct hr_variant {
    const hr_program *program;
    hr_tensor **table;
    struct hr_segment_state {
        const hr_cache_item *plan; /* the latest */
        hr_runner *bodies[HR_MOST_BODIES];
    } * segments;
    struct hr_variant *next;
} hr_variant;

struct hr_runner {
    hr_executor *executor;
    hr_unit *unit;
    int depth;
    uint64_t serial;      /* starts the key of each of its plans; never used again */
    hr_variant *variants; /* the latest first */
    uint64_t last_run;    /* the executor's run_count when it last ran */
    bool grows_caches;    /* its caller takes outputs that have spare room: see tensor/growing.h */
    hr_input_type *input_types;
    const hr_tensor **inputs;
    hr_tensor **stand_ins; /* for inputs and then outputs that cannot be used as they are */
};

/* The executor and the unit must outlive the runner. */
hr_status hr_runner_create(hr_executor *executor, hr_unit *unit, hr_runner **out_runner);
/* Both accept NULL. A trimmed runner is as it was before its first run. */
void hr_runner_trim(hr_runner *runner);
void hr_runner_destroy(hr_runner *runner);

/* Runs within a thread scope. Inputs may have any strides. Outputs are resized, and may overlap the
 * inputs; one over the caller's memory keeps its layout. */
hr_status hr_runner_run(hr_runner *runner, const hr_tensor *const *inputs,
                        hr_tensor *const *outputs);

/* For the subgraph of a branch or a loop. Each output owns its memory, and either is one of the
 * inputs or overlaps none. */
hr_status hr_runner_run_body(hr_runner *runner, const hr_tensor *const *inputs,
                             hr_tensor *const *outputs);

/* Copies a result into an output, by the same rules. */
hr_status hr_hand_over(hr_tensor *output, const hr_tensor *result);

#endif
