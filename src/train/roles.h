/* Telling parameters from the other constants of a file, which does not mark them. */
#ifndef HR_TRAIN_ROLES_H
#define HR_TRAIN_ROLES_H

#include "graph/graph.h"

/* What the node that reads a constant does with it. */
typedef enum hr_role {
    HR_ROLE_NONE = '-',
    HR_ROLE_WEIGHTS = 'w',
    HR_ROLE_BIAS = 'b',
    HR_ROLE_GAIN = 'g', /* of a normalisation */
    HR_ROLE_MEAN = 'm',
    HR_ROLE_VARIANCE = 'v',
    HR_ROLE_SLOPE = 's',
    HR_ROLE_TABLE = 't',
    /* Those of arithmetic are as often fixed numbers as parameters. */
    HR_ROLE_TERM = '+',
    HR_ROLE_FACTOR = '*',
    HR_ROLE_OPERAND = '?' /* a divisor, an exponent, a bound and the like */
} hr_role;

static inline bool hr_role_is_statistic(hr_role role) {
    return role == HR_ROLE_MEAN || role == HR_ROLE_VARIANCE;
}

/* One constant operand of a node that depends on the model's inputs. */
typedef struct hr_reading {
    const hr_node *node;
    hr_role role;
    int64_t fan_in;       /* of weights */
    bool may_standardise; /* it is arithmetic on an input that has met no parameter yet */
} hr_reading;

/* `follows_parameter` says whether another operand of the node depends on a parameter. */
hr_reading hr_reading_of(const hr_node *node, int index, bool follows_parameter);

/* Of an operand of a node that computes a constant, which is then read in `role`. */
hr_role hr_role_in_recipe(const hr_node *node, int index, hr_role role);

/* A stored constant, which a reading has reached directly or through a recipe. */
typedef struct hr_candidate {
    const hr_value *stored;
    const char *name; /* its own, or that of an Identity of it */
    hr_role role;     /* in the node that reads it directly */
    const hr_reading *reading;
} hr_candidate;

typedef enum hr_verdict {
    HR_FIXED,
    HR_DOUBTFUL, /* left as it is, with a notice */
    HR_LEARNT
} hr_verdict;

hr_verdict hr_judge_candidate(const hr_candidate *candidate);

/* Whether its readers share it whatever they call it. */
bool hr_has_real_tie(const hr_value *stored);
/* Whether readers that call it by one name may yet have had a parameter each, which an exporter
 * found equal and merged. */
bool hr_may_be_merged(const hr_candidate *candidate);

/* A product or a convolution. Accepts NULL. */
bool hr_is_layer(const hr_node *node);

#endif
