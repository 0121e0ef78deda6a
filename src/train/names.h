/* What the name of a stored tensor says of it. */
#ifndef HR_TRAIN_NAMES_H
#define HR_TRAIN_NAMES_H

#include <stdbool.h>

#define HR_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

bool hr_name_mentions(const char *name, const char *const *words);
bool hr_name_starts_with(const char *name, const char *prefix);
/* What follows the last dot. */
const char *hr_name_last_part(const char *name);

/* Tracers name the literals of the source so, after the path of a module that may hold any word. */
bool hr_is_named_as_literal(const char *name);
/* Such as "val_7", "onnx::Mul_7", "const_fold_opt__7" or "model/dense/mul/y:0". */
bool hr_is_named_by_exporter(const char *name);
bool hr_is_named_as_parameter(const char *name);
/* One of the few things that a loss learns, such as a temperature. */
bool hr_is_named_as_learnt_by_loss(const char *name);
/* What frameworks call the statistics and the epsilon of a norm, which may be spelled out as
 * arithmetic, the tables of rotary positions, and the factor of an embedding. */
bool hr_is_named_as_buffer(const char *name);
/* The usual fixed filters of blurring and of spectrograms. */
bool hr_is_named_as_filter(const char *name);
/* Such as "blocks.0.alpha": a tensor that a module holds, which no literal is. */
bool hr_is_named_as_attribute(const char *name);

#endif
