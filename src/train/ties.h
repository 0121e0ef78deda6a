/* Which readers of stored tensors share one parameter. Exporters merge parameters that happen to be
 * equal, and part a tied one into copies when they transpose it for some of its readers. */
#ifndef HR_TRAIN_TIES_H
#define HR_TRAIN_TIES_H

#include "base/map.h"
#include "train/roles.h"
#include "train/settings.h"

/* Readers that share a parameter, if any of them finds it learnt. */
typedef struct hr_tie {
    hr_candidate first;
    hr_reading reading;        /* of the first */
    const struct hr_tie *twin; /* another that the file cannot tell from this one, or NULL */
    bool is_learnt;
    struct hr_tie *next; /* with the same fingerprint */

    /* Of the copy of the graph that is being made. */
    int attempt;
    bool is_left; /* a reader has kept it as a constant */
    hr_value *value;
    size_t parameter;
} hr_tie;

/* Starts as {0} but for the settings. */
typedef struct hr_ties {
    const hr_train_settings *settings;
    bool names_merged; /* the file gives each merged parameter its name back, by an Identity */
    bool has_copies;   /* of whole layers: some of those hold values that are not all the same */
    hr_map by_fingerprint;
    hr_map sharing_parents; /* pairs of scopes that are seen to share a module */
    hr_pool pool;
} hr_ties;

hr_status hr_ties_survey(hr_ties *ties, const hr_graph *graph);
void hr_ties_clear(hr_ties *ties);

/* Finds or makes the candidate's, and says whether that holds the transpose of its values. The same
 * reading always gets the same one. NULL where memory ran out. */
hr_tie *hr_tie_of(hr_ties *ties, const hr_candidate *candidate, bool *out_is_transposed);

/* Whether a pattern of the option `list` matches its name or its path. */
bool hr_candidate_is_listed(const hr_train_settings *settings, const char *list,
                            const hr_candidate *candidate);

#endif
