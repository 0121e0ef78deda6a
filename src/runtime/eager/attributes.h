/* Attributes as the public API takes them: "strides=2,2 pads=1,1,1,1 auto_pad=NOTSET". */
#ifndef HR_RUNTIME_EAGER_ATTRIBUTES_H
#define HR_RUNTIME_EAGER_ATTRIBUTES_H

#include "graph/attr.h"

/* Reads `text`, which may be NULL, with the types of an operator's attribute list. */
hr_status hr_attrs_parse(hr_pool *pool, const char *text, const char *declared,
                         hr_attrs *out_attrs);

#endif
