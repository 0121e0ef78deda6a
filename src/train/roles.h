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

static inline bool hr_role_is_of_arithmetic(hr_role role) {
    return role == HR_ROLE_TERM || role == HR_ROLE_FACTOR || role == HR_ROLE_OPERAND;
}

hr_role hr_role_of_input(const hr_node *node, int index);

/* One constant operand of a node that depends on the model's inputs. */
typedef struct hr_reading {
    const hr_node *node;
    int index;
    hr_role role;
    int64_t fan_in;       /* of weights */
    bool may_standardise; /* it is arithmetic on an input that has met no parameter yet */
    bool is_in_loss;      /* of a graph that computes its own */
} hr_reading;

/* `follows_parameter` says whether another operand of the node depends on a parameter. */
hr_reading hr_reading_of(const hr_node *node, int index, bool follows_parameter);

/* Of an operand of a node that computes a constant, which is then read in `role`. */
hr_role hr_role_in_recipe(const hr_node *node, int index, hr_role role);

/* What a reader's tensor was before the export. Any of the pointers may be NULL. */
typedef struct hr_provenance {
    const char *module;     /* the reader's */
    const char *path;       /* where that is declared, or the name was made up */
    const char *usual_path; /* of such a tensor in that module */
    const hr_value *bias;   /* of the layer whose weights these are */
    enum { HR_UNDECLARED, HR_DECLARED_PARAMETER, HR_DECLARED_BUFFER } kind;
    bool is_certain;     /* the path is declared, so that another path is another tensor */
    bool is_merged;      /* the name is that of another, equal tensor */
    bool is_exponential; /* the file holds the exponential of the parameter */
} hr_provenance;

/* A stored constant, which a reading has reached directly or through a recipe. */
typedef struct hr_candidate {
    const hr_value *stored, *named; /* the second is the first, or an Identity of it */
    const char *name;               /* that of the second */
    hr_role role;                   /* in the node that reads it directly */
    const hr_reading *reading;
    bool is_uniform;
    hr_provenance provenance;
} hr_candidate;

typedef enum hr_verdict {
    HR_FIXED,
    HR_DOUBTFUL, /* left as it is, with a notice */
    HR_LEARNT
} hr_verdict;

hr_verdict hr_judge_candidate(const hr_candidate *candidate);

/* Whether a verdict of HR_LEARNT could as well be about a buffer: TorchScript stores both alike. */
bool hr_may_be_buffer(const hr_candidate *candidate);

/* Whether all its values are the same. */
bool hr_is_uniform(const hr_tensor *tensor);

/* A matrix multiplication or a convolution, with its weights as input 1. Accepts NULL. */
bool hr_is_layer(const hr_node *node);

#endif
