/* Running the segments of a runner's present variant, whose table has been filled. */
#ifndef HR_RUNTIME_SEGMENT_H
#define HR_RUNTIME_SEGMENT_H

#include "runtime/executor.h"

/* Finds or binds the plan of one segment for the tensors now in the table. */
hr_status hr_choose_plan(hr_runner *runner, size_t index);

hr_status hr_run_segments(hr_runner *runner);

/* Puts a row-major copy in the place of a table entry that is a cache with spare room. */
hr_status hr_runner_close_gaps(hr_runner *runner, int entry);

#endif
