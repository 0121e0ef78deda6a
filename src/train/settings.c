#include "train/settings.h"

hr_status hr_check_train_option(const char *name, const char *text) {
    return HR_UNSUPPORTED;
}
