HR_FAMILY(lod_offsets)
HR_FAMILY(lod_pool)
HR_FAMILY(lod_conv)
HR_FAMILY(lod_viterbi)
