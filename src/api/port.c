#include "graph/graph.h"

static bool has_axis(const hr_port *port, int axis) {
    return axis >= 0 && axis < port->shape.rank;
}

const char *hr_port_name(const hr_port *port) {
    return port->name;
}
hr_kind hr_port_kind(const hr_port *port) {
    return port->kind;
}
bool hr_port_is_optional(const hr_port *port) {
    return port->is_optional;
}
hr_dtype hr_port_dtype(const hr_port *port) {
    return port->dtype;
}
int hr_port_rank(const hr_port *port) {
    return port->shape.rank;
}
int64_t hr_port_dim(const hr_port *port, int axis) {
    return has_axis(port, axis) ? port->shape.dims[axis] : -1;
}
const char *hr_port_dim_name(const hr_port *port, int axis) {
    return has_axis(port, axis) ? port->dim_names[axis] : NULL;
}
int64_t hr_port_dim_hint(const hr_port *port, int axis) {
    return has_axis(port, axis) && port->dim_hints[axis] > 0 ? port->dim_hints[axis] : -1;
}
int hr_port_lod_levels(const hr_port *port) {
    return port->lod_levels;
}
