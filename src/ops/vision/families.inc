HR_FAMILY(non_max_suppression)
HR_FAMILY(resize)
