/* Layouts and segments: settles each step's formats, adds a reorder once per (value, format), and
 * cuts the steps where a shape depends on data. */
#ifndef HR_PLAN_SCHEDULE_H
#define HR_PLAN_SCHEDULE_H

#include "plan/program.h"

/* Fills the program's segments from the list of tasks. Outputs end row-major unless they are to
 * keep their layouts. */
hr_status hr_schedule(hr_program *program, hr_task *tasks, const hr_options *options,
                      bool keeps_layouts);

#endif
