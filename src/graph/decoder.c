#include "graph/decoder.h"

#include "base/integer.h"

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

hr_input_role hr_role_of(const hr_port *input) {
    static const struct {
        const char *name;
        hr_input_role role;
    } roles[] = {{"input_ids", HR_ROLE_TOKENS},
                 {"decoder_input_ids", HR_ROLE_TOKENS},
                 {"inputs_embeds", HR_ROLE_TOKENS},
                 {"attention_mask", HR_ROLE_MASK},
                 {"decoder_attention_mask", HR_ROLE_MASK},
                 {"position_ids", HR_ROLE_POSITIONS},
                 {"cache_position", HR_ROLE_POSITIONS},
                 {"use_cache_branch", HR_ROLE_HAS_PAST},
                 {"past_sequence_length", HR_ROLE_PAST_LENGTH},
                 {"write_indices", HR_ROLE_PAST_LENGTH},
                 {"total_sequence_length", HR_ROLE_TOTAL_LENGTH},
                 {"nonpad_kv_seqlen", HR_ROLE_TOTAL_LENGTH},
                 {"seqlens_k", HR_ROLE_LAST_POSITION}};
    for (int i = 0; i < HR_COUNT_OF(roles); i++)
        if (strcmp(input->name, roles[i].name) == 0) return roles[i].role;
    if (!starts_with(input->name, "past") || input->shape.rank < 4) return HR_ROLE_OTHER;
    return strstr(input->name, "encoder") || strstr(input->name, "cross") ? HR_ROLE_ENCODER_PAST
                                                                          : HR_ROLE_PAST;
}

int hr_find_role(const hr_graph *graph, hr_input_role role) {
    for (int i = 0; i < graph->input_count; i++)
        if (hr_role_of(graph->inputs[i]) == role) return i;
    return -1;
}

/* Logits over a vocabulary: some embedding has a row for each. */
static bool has_table_of(const hr_graph *graph, int64_t rows) {
    for (const hr_node *node = graph->first; node; node = node->next)
        if (hr_node_is(node, "Gather") && node->inputs[0]->is_constant &&
            node->inputs[0]->tensor.shape.rank == 2 &&
            node->inputs[0]->tensor.shape.dims[0] == rows && !node->inputs[1]->is_constant)
            return true;
    return false;
}

bool hr_is_language_model(const hr_graph *graph) {
    enum { FEWEST_TOKENS = 64 };
    for (int i = 0; i < graph->output_count; i++)
        if (starts_with(graph->outputs[i]->name, "present") && graph->outputs[i]->shape.rank >= 4)
            return true;
    if (hr_find_role(graph, HR_ROLE_PAST) >= 0) return true;
    if (!graph->output_count || hr_find_role(graph, HR_ROLE_TOKENS) < 0) return false;
    const hr_port *logits = graph->outputs[0];
    const hr_shape *shape = logits->shape.rank == 3 && logits->shape.dims[2] > 0
                                ? &logits->shape
                                : &logits->value->tensor.shape;
    return strcmp(logits->name, "logits") == 0 && shape->rank == 3 &&
           shape->dims[2] >= FEWEST_TOKENS && has_table_of(graph, shape->dims[2]);
}
