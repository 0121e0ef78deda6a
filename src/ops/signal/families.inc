HR_FAMILY(recurrent)
