HR_FAMILY(branch)
HR_FAMILY(iterate)
HR_FAMILY(array)
HR_FAMILY(optional)
