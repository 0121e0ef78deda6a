/* How much of the machine this process may use. */
#ifndef HR_BASE_MACHINE_H
#define HR_BASE_MACHINE_H

#include "base/error.h"

/* The tightest limits of the process's cgroups (v1 or v2) and their ancestors, or INT64_MAX. A CPU
 * quota is rounded up. `root` goes before /proc and /sys, and is "" but in tests. */
int64_t hr_cgroup_cpus(const char *root);
int64_t hr_cgroup_bytes(const char *root);

/* Memory, within the cgroup's limit, plus swap; as they were at the first call. */
size_t hr_machine_bytes(void);

#endif
