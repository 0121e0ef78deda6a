/* libFuzzer's entry points. FUZZ_TARGET names the target, and FUZZ_FINDINGS the prefix of the files
 * that keep the inputs of faults after which the search goes on. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/map.h"
#include "mutate.h"

static const fuzz_target *target;
static const uint8_t *input;
static size_t input_size;

static void keep_input(const char *kind, uint64_t id) {
    const char *prefix = getenv("FUZZ_FINDINGS");
    char path[4096];
    if (!prefix || !input) return;
    snprintf(path, sizeof path, "%s%s-%016" PRIx64, prefix, kind, id);
    FILE *file = fopen(path, "wbx");
    if (!file) return;
    fwrite(input, 1, input_size, file);
    fclose(file);
    fprintf(stderr, "finding: %s: %s\n", path, hr_last_error());
}

/* UBSan calls this once for each place in the source. */
void __ubsan_on_report(void) {
    keep_input("undefined", hr_hash(0, input, input_size));
}

/* Messages that differ only in names and numbers are taken for the same finding. */
static uint64_t kind_of_message(const char *message) {
    uint64_t hash = 0;
    bool is_quoted = false;
    for (const char *c = message; *c; c++) {
        is_quoted ^= *c == '\'';
        if (!is_quoted && *c >= 'A' && *c <= 'z' && *c != 'e') hash = hr_hash(hash, c, 1);
    }
    return hash;
}

int LLVMFuzzerInitialize(int *argument_count, char ***arguments) {
    const char *name = getenv("FUZZ_TARGET");
    for (target = fuzz_targets; name && target->name; target++)
        if (strcmp(target->name, name) == 0) return 0;
    for (target = fuzz_targets; target->name; target++) puts(target->name);
    exit(name ? EXIT_FAILURE : EXIT_SUCCESS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input = data;
    input_size = size;
    hr_status status = fuzz_one(target, data, size);
    if (status == HR_INTERNAL) keep_input("internal", kind_of_message(hr_last_error()));
    /* Made-up values may be ill-conditioned, so these are for a person to judge. Where NaN is lost
     * is documented. */
    if (status == HR_MISMATCH && !strstr(hr_last_error(), "nan"))
        keep_input("mismatch", kind_of_message(hr_last_error()));
    input = NULL;
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint64_t state = hr_hash(seed, &size, sizeof size);
    size_t new_size = 0;
    if (target->syntax == FUZZ_BINARY) {
        if (!fuzz_below(&state, 4)) new_size = mutate_binary(data, size, capacity, &state);
    } else {
        for (int tries = fuzz_below(&state, 12) ? 4 : 0; tries > 0 && !new_size; tries--)
            new_size = (target->syntax == FUZZ_JSON ? mutate_json : mutate_protobuf)(
                data, size, capacity, &state);
    }
    return new_size ? new_size : LLVMFuzzerMutate(data, size, capacity);
}
