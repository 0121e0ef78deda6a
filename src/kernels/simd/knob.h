/* Temporary: constants that are being tuned. */
#include <stdlib.h>
#define KNOB2(name, usual)                                                                         \
    ({                                                                                             \
        static long knob_ = -1;                                                                    \
        if (knob_ < 0) knob_ = getenv("K_" #name) ? atol(getenv("K_" #name)) : (usual);            \
        knob_;                                                                                     \
    })
#define KNOB(name) KNOB2(name, name)
