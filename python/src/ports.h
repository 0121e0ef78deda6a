/* The inputs or outputs of a model or a trainer, and how a caller's values are matched to them. */
#ifndef HR_PYTHON_PORTS_H
#define HR_PYTHON_PORTS_H

#include "support.h"

typedef struct {
    size_t count;
    const hr_port **items; /* borrowed from their owner */
    PyObject *names;       /* a tuple of str */
} hrpy_ports;

/* `get` returns NULL past the last port. After a failure too, the caller clears `ports`. */
int hrpy_ports_init(hrpy_ports *ports, const hr_port *(*get)(const void *owner, size_t index),
                    const void *owner);
void hrpy_ports_clear(hrpy_ports *ports);

/* A tuple with the fields of a headrace.Port for each. */
PyObject *hrpy_ports_fields(const hrpy_ports *ports);

/* Stores a new tensor per port, from any form of inputs that Model.run takes. After a failure too,
 * the caller releases them. */
int hrpy_ports_convert(const hrpy_ports *ports, PyObject *feeds, hr_tensor **tensors);

/* As hrpy_ports_convert, into a new array for hrpy_batch_free. */
hr_tensor **hrpy_batch_create(const hrpy_ports *ports, PyObject *feeds);
void hrpy_batch_free(const hrpy_ports *ports, hr_tensor **batch);

#endif
