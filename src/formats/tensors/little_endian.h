/* Unaligned little-endian integers of up to 8 bytes. */
#ifndef HR_FORMATS_TENSORS_LITTLE_ENDIAN_H
#define HR_FORMATS_TENSORS_LITTLE_ENDIAN_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t hr_load_little(const uint8_t *bytes, size_t width) {
    uint64_t value = 0;
    for (size_t i = 0; i < width; i++) value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

static inline void hr_store_little(uint8_t *bytes, size_t width, uint64_t value) {
    for (size_t i = 0; i < width; i++) bytes[i] = (uint8_t)(value >> (8 * i));
}

/* Reverses the bytes of each element of `width` bytes, among `size` bytes. */
static inline void hr_swap_bytes(uint8_t *data, size_t size, size_t width) {
    for (size_t start = 0; width > 1 && start < size; start += width) {
        for (size_t low = start, high = start + width - 1; low < high; low++, high--) {
            uint8_t byte = data[low];
            data[low] = data[high];
            data[high] = byte;
        }
    }
}

#endif
