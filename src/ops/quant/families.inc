HR_FAMILY(conv_integer)
HR_FAMILY(linear_quantization)
HR_FAMILY(lookup)
HR_FAMILY(matmul_integer)
