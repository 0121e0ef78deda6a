/* A program: a graph compiled for the types, ranks and formats of its inputs, and for any sizes.
 *
 * Its steps are cut into segments where a shape depends on data. Within a segment every shape
 * follows from the tensors that it imports, so a whole segment is bound at once. Segments, and the
 * caller, hand each other tensors through a table: the graph's inputs, then its outputs, then the
 * values that cross from one segment to a later one. */
#ifndef HR_PLAN_PROGRAM_H
#define HR_PLAN_PROGRAM_H

#include <pthread.h>

#include "plan/options.h"

typedef struct hr_unit hr_unit;

enum { HR_NO_SLOT = -1, HR_MOST_BODIES = 2 };
/* Inputs may come in any order of axes, and each order is a program. A caller keeps this many of a
 * unit's programs, and the unit as many again that no caller holds. */
enum { HR_MOST_PROGRAMS = 8 };

typedef enum hr_slot_kind {
    HR_SLOT_COMPUTED, /* by a step, into the arena or a tensor of the table */
    HR_SLOT_INNER,    /* inside a fused step: only a shape */
    HR_SLOT_BOUND,    /* computed from shapes, when they are bound */
    HR_SLOT_CONSTANT,
    HR_SLOT_IMPORTED
} hr_slot_kind;

/* A place in a channels-last concatenation. */
typedef struct hr_part {
    int whole;                           /* its slot */
    int64_t first_channel, all_channels; /* the latter is 0 for no place */
} hr_part;

/* One value in one format, within one segment. */
typedef struct hr_slot {
    hr_value *value;
    hr_format format;
    hr_slot_kind kind;
    bool must_be_dense;  /* some reader takes no gaps */
    bool is_key;         /* imported, and its content decides shapes */
    hr_tensor *constant; /* the data of a constant, unless that is only packed */
    hr_part part;
} hr_slot;

/* Ties a slot to an entry of the table. */
typedef struct hr_link {
    int slot, entry;
} hr_link;

typedef struct hr_refusal {
    const hr_kernel *kernel;
    const char *reason;
    struct hr_refusal *next;
} hr_refusal;

typedef struct hr_task {
    hr_step step; /* without nodes, a reorder */
    hr_refusal *refusals;
    bool runs_at_bind;
    int *port_slots;    /* of the input ports, then the output ports */
    int *operand_slots; /* of each node's inputs and then its outputs */
    hr_unit *bodies[HR_MOST_BODIES];
    struct hr_task *next;
} hr_task;

typedef struct hr_segment {
    hr_task *first, *last; /* only the last may be dynamic; its outputs are all exported */
    int task_count;
    hr_slot *slots;
    hr_link *imports, *exports;
    size_t slot_count, import_count, export_count;
    size_t slot_capacity, import_capacity, export_capacity;
} hr_segment;

/* What a program assumes of one input. Compared as bytes. */
typedef struct hr_input_type {
    uint8_t kind, dtype, rank;
    hr_format format;
} hr_input_type;

typedef struct hr_program {
    hr_graph *graph; /* after the passes */
    hr_pool pool;
    hr_input_type *input_types;
    hr_format *output_formats;
    hr_segment *segments;
    size_t segment_count, segment_capacity;
    int entry_count;
    int holders; /* under the unit's lock */
    struct hr_program *next;
} hr_program;

/* A graph with the programs made from it so far. Any thread may ask it for one. */
struct hr_unit {
    hr_graph *graph;
    const hr_options *options;
    const hr_node *owner; /* of a body: the node whose captured values are known */
    const char *name;     /* of a body: its attribute */
    hr_program *programs; /* the latest first */
    pthread_mutex_t lock;
};

/* Retains the graph. The options must outlive the unit. */
hr_status hr_unit_create(hr_graph *graph, const hr_options *options, hr_unit **out_unit);
void hr_unit_destroy(hr_unit *unit);

/* Finds or compiles a program, which lives until it is handed back, or the unit ends. */
hr_status hr_unit_program(hr_unit *unit, const hr_input_type *input_types,
                          const hr_program **out_program);
void hr_unit_hand_back(hr_unit *unit, const hr_program *program);

static inline bool hr_task_is_dynamic(const hr_task *task) {
    return task->step.node_count && task->step.nodes[0]->is_dynamic;
}

#endif
