/* Replacing a file, with a nameless temporary one and where that cannot be had. */
#include "base/output_file.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "support/eager_checks.h"
#include "support/scratch.h"

static bool hides_proc;

/* Stands in for the C library's. Without /proc, a nameless file could not be named later. */
int access(const char *name, int type) {
    return hides_proc && strncmp(name, "/proc/", 6) == 0 ? -1 : faccessat(AT_FDCWD, name, type, 0);
}

static void expect_folder(const char *folder, int file_count, const char *content) {
    assert_true(run_shell("cd '%s' && test $(ls | wc -l) = %d && test $(cat file) = %s", folder,
                          file_count, content));
}

static void the_old_file_stays_until_the_new_one_is_whole(void **state) {
    for (int is_named = 0; is_named < 2; is_named++) {
        char folder[SCRATCH_PATH], path[2 * SCRATCH_PATH];
        assert_true(make_scratch_folder(folder));
        snprintf(path, sizeof path, "%s/file", folder);
        assert_true(run_shell("echo old >'%s'", path));
        hides_proc = is_named;

        hr_output_file file;
        expect_ok(hr_output_open(&file, path));
        expect_ok(hr_output_write(&file, "lost", 4));
        if (is_named) expect_folder(folder, 2, "old");
        assert_int_equal(hr_output_close(&file, HR_INVALID), HR_INVALID);
        expect_folder(folder, 1, "old");

        expect_ok(hr_output_open(&file, path));
        expect_ok(hr_output_write(&file, "new", 3));
        expect_ok(hr_output_close(&file, HR_OK));
        expect_folder(folder, 1, "new");

        expect_failure(hr_output_open(&file, folder), "is not a regular file");
        assert_true(run_shell("rm -r '%s'", folder));
        expect_failure(hr_output_open(&file, path), "No such file or directory");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_old_file_stays_until_the_new_one_is_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
