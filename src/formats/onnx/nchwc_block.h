/* The block size of a file in the domain com.microsoft.nchwc: 8 if ONNX Runtime wrote it on a CPU
 * with AVX2, and 16 with AVX-512 or NEON. No field states it. */
#ifndef HR_FORMATS_ONNX_NCHWC_BLOCK_H
#define HR_FORMATS_ONNX_NCHWC_BLOCK_H

#include "formats/onnx/scope.h"

#define ONNX_NCHWC_DOMAIN "com.microsoft.nchwc"

/* Sets reader->nchwc_block. Fails unless the file's content rules out one of the two sizes, or the
 * size makes no difference. */
hr_status hr_onnx_find_nchwc_block(onnx_reader *reader);

#endif
