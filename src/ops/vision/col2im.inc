/* Adds a row of blocks' elements to a row of the image, for the element type T. */

static void TYPED(add_row)(void *image_row, int64_t stride, const void *block_row, int64_t count) {
    T *restrict image = image_row;
    const T *restrict blocks = block_row;
    for (int64_t i = 0; i < count; i++)
        image[i * stride] = (T)((RING)image[i * stride] + (RING)blocks[i]);
}
