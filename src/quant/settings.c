#include "quant/settings.h"

hr_status hr_check_quant_option(const char *name, const char *text) {
    return HR_UNSUPPORTED;
}
