/* Where a plan lets a KV cache keep its spare room: see tensor/growing.h. */
#ifndef HR_PLAN_GROWTH_H
#define HR_PLAN_GROWTH_H

#include "plan/program.h"

typedef struct hr_slot_growth {
    bool needs_dense; /* some step that reads it does not follow strides */
    int export_count;
    int entry; /* of its last export */
} hr_slot_growth;

bool hr_segment_updates_cache(const hr_segment *segment);

/* Fills in one zeroed record per slot. */
void hr_survey_growth(const hr_segment *segment, hr_slot_growth *slots);

/* Whether the step, whose shapes are inferred, lengthens a cache that may be left with room. */
bool hr_step_grows(const hr_task *task, const hr_binding *binding, const hr_slot_growth *slots);

#endif
