/* Planes [begin, end) of the output, for one element type T. */
static void TYPED(normalise_planes)(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    const hr_shape *shape = &call->in[0]->shape;
    int64_t channels = shape->dims[1], length = hr_shape_product(shape, 2, shape->rank);
    int64_t size = hr_attr_int(call->node, "size", 1);
    T factor = (T)(hr_attr_float(call->node, "alpha", 1e-4) / (double)size);
    T bias = (T)hr_attr_float(call->node, "bias", 1),
      beta = (T)hr_attr_float(call->node, "beta", 0.75);
    for (int64_t plane = begin; plane < end; plane++) {
        int64_t channel = plane % channels, last = hr_min(size / 2, channels - 1 - channel);
        const T *x = (const T *)call->in[0]->data + plane * length;
        T *restrict y = (T *)call->out[0]->data + plane * length;
        memset(y, 0, (size_t)length * sizeof(T));
        for (int64_t apart = -hr_min((size - 1) / 2, channel); apart <= last; apart++)
            for (int64_t i = 0; i < length; i++)
                y[i] += x[apart * length + i] * x[apart * length + i];
        if (beta == (T)0.75) /* nearly every model's, and much cheaper than pow */
            for (int64_t i = 0; i < length; i++) {
                T root = sqrt(bias + factor * y[i]);
                y[i] = x[i] / (root * sqrt(root));
            }
        else
            for (int64_t i = 0; i < length; i++) y[i] = x[i] / pow(bias + factor * y[i], beta);
    }
}
