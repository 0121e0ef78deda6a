/* A Paddle program, the same whether it was read from a ProgramDesc or from PIR. Only the main
 * block is kept. */
#ifndef HR_FORMATS_PADDLE_PROGRAM_H
#define HR_FORMATS_PADDLE_PROGRAM_H

#include "base/map.h"
#include "formats/protobuf.h"
#include "graph/graph.h"

typedef struct hr_pd_var hr_pd_var;

typedef struct hr_pd_vars {
    hr_pd_var **items;
    int count;
} hr_pd_vars;

/* A variable of a ProgramDesc, which may be written more than once, or a value of PIR. */
struct hr_pd_var {
    const char *name;
    hr_dtype dtype; /* HR_NO_DTYPE for what is no tensor, or has a type that we lack */
    hr_shape shape; /* as declared; only a weight's is binding */
    int lod_levels;
    bool is_weight;
    hr_tensor weight;    /* once loaded; it holds the mapped file */
    hr_pd_vars elements; /* the tensors that a value of PIR stands for: itself, or a list's */

    /* The state of the translation. */
    bool is_needed;
    const struct hr_pd_op *writer;
    hr_value *value;
    struct hr_pd_lod *lod;
    bool lod_fits; /* certainly still cuts the rows of `value` */
};

typedef struct hr_pd_slot {
    const char *name; /* NULL in PIR, whose operands are positional */
    hr_pd_vars vars;
} hr_pd_slot;

typedef struct hr_pd_slots {
    hr_pd_slot *items;
    int count;
} hr_pd_slots;

typedef struct hr_pd_op {
    const char *type;
    hr_pd_slots inputs, outputs;
    hr_attrs attrs; /* booleans are integers */

    /* The state of the translation. */
    bool is_needed;
    const struct hr_pd_rule *rule;
} hr_pd_op;

/* A feed or a fetch. */
typedef struct hr_pd_port {
    const char *name;
    hr_pd_var *var;
    int64_t column;
    int position; /* among the ports of its kind in the file */
} hr_pd_port;

typedef struct hr_pd_ports {
    hr_pd_port *items;
    int count;
    size_t capacity;
} hr_pd_ports;

/* Starts as {0}. */
typedef struct hr_pd_program {
    bool is_pir;
    int64_t version;
    hr_pool pool;
    hr_map vars; /* by name */
    hr_pd_op *ops;
    int op_count;
    hr_pd_ports feeds, fetches;
    hr_pd_vars weights;
    size_t weight_capacity;
} hr_pd_program;

bool hr_pd_is_program_desc(const hr_buffer *file);
bool hr_pd_is_pir(const hr_buffer *file);

/* Reads either format. Ports end in column order, and weights in the order of a combined file. The
 * program is to be freed even after a failure. */
hr_status hr_pd_read_program(const hr_buffer *file, hr_pd_program *program);
void hr_pd_program_free(hr_pd_program *program);

/* The rest is for the readers. */
hr_status hr_pd_read_program_desc(const hr_buffer *file, hr_pd_program *program);
hr_status hr_pd_read_pir(const hr_buffer *file, hr_pd_program *program);

/* Both keep `name`, which is in the program's pool. */
hr_status hr_pd_add_var(hr_pd_program *program, const char *name, hr_pd_var **out_var);
hr_status hr_pd_add_port(hr_pd_ports *ports, const char *name, hr_pd_var *var, int64_t column);
hr_status hr_pd_add_weight(hr_pd_program *program, hr_pd_var *var);

/* Makes `list`, which has its name, the integers among `items`, or reals if any item is one. */
hr_status hr_pd_join_numbers(hr_pool *pool, const hr_attr *items, int count, hr_attr *list);

/* Paddle's numbers and names for element types. HR_NO_DTYPE for any that we lack. */
hr_dtype hr_pd_dtype_of_code(int64_t code);
hr_dtype hr_pd_dtype_of_name(const char *name);

/* A TensorDesc message. */
hr_status hr_pd_read_tensor_desc(hr_bytes message, hr_dtype *out_dtype, hr_shape *out_shape);

#endif
