/* The execution provider of one session. */
#ifndef HR_EP_PROVIDER_H
#define HR_EP_PROVIDER_H

#include "ort.h"

typedef struct ep_provider {
    OrtEp base;
    const OrtLogger *logger;
    hr_options *options;
    OrtSessionOptions *session_options; /* a copy */
    void *model_inputs;                 /* their names */
    bool may_contend;                   /* both runtimes may have workers, and theirs spin */
    bool is_split;                      /* ONNX Runtime keeps some of the nodes */
} ep_provider;

/* The members of OrtEp. A part is a set of nodes that becomes one headrace model. */
OrtStatus *ep_claim_parts(OrtEp *provider, const OrtGraph *graph, OrtEpGraphSupportInfo *claims);
OrtStatus *ep_compile_parts(OrtEp *self, const OrtGraph **graphs, const OrtNode **fused_nodes,
                            size_t count, OrtNodeComputeInfo **parts, OrtNode **context_nodes);
void ep_release_parts(OrtEp *provider, OrtNodeComputeInfo **parts, size_t count);

#endif
