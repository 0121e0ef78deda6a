HR_FAMILY(einsum)
HR_FAMILY(fourier)
HR_FAMILY(mel)
HR_FAMILY(recurrent)
