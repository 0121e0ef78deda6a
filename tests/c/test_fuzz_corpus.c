/* Replays tests/fuzz/corpus: inputs that once showed a fault, and a few good ones per target. */
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "support/fuzz_targets.h"

static void replay(const fuzz_target *target, const char *path) {
    hr_buffer *file;
    assert_int_equal(hr_buffer_map(path, &file), HR_OK);
    hr_status status = fuzz_one(target, file->data, file->size);
    hr_buffer_release(file);
    bool is_good = strstr(path, "/good-") != NULL;
    if (status == HR_INTERNAL || status == HR_MISMATCH || (is_good && status != HR_OK))
        fail_msg("%s: %s", path, hr_last_error());
}

static void every_input_runs_or_is_refused(void **state) {
    for (const fuzz_target *target = fuzz_targets; target->name; target++) {
        char pattern[4096];
        snprintf(pattern, sizeof pattern, "%s/tests/fuzz/corpus/%s/*", HR_SOURCE_DIR, target->name);
        glob_t found;
        if (glob(pattern, 0, NULL, &found) != 0) fail_msg("nothing matches %s", pattern);
        for (size_t i = 0; i < found.gl_pathc; i++) replay(target, found.gl_pathv[i]);
        globfree(&found);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_input_runs_or_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
