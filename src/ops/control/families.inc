HR_FAMILY(branch)
