HR_FAMILY(box_suppression)
