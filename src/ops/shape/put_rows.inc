/* Combines the rows of a list into rows [begin, end) of one table, for the element type T. */
HR_SPECIALISED void TYPED(put_sized)(hr_row_map map, int64_t length, void *table, const void *list,
                                     int64_t begin, int64_t end, hr_combination how) {
    for (int64_t i = 0; i < map.count; i++) {
        if (map.rows[i] < begin || map.rows[i] >= end) continue;
        T *restrict to = (T *)table + map.rows[i] * length;
        const T *restrict from = (const T *)list + i * length;
        if (how == HR_COMBINE_REPLACE)
            memcpy(to, from, length * sizeof *to);
        else if (how == HR_COMBINE_ADD)
            for (int64_t k = 0; k < length; k++) to[k] = (T)((RING)to[k] + (RING)from[k]);
        else if (how == HR_COMBINE_MUL)
            for (int64_t k = 0; k < length; k++) to[k] = (T)((RING)to[k] * (RING)from[k]);
        else if (how == HR_COMBINE_MAX)
            for (int64_t k = 0; k < length; k++)
                to[k] = from[k] > to[k] || TYPED(is_nan)(from[k]) ? from[k] : to[k];
        else
            for (int64_t k = 0; k < length; k++)
                to[k] = from[k] < to[k] || TYPED(is_nan)(from[k]) ? from[k] : to[k];
    }
}

static void TYPED(put_rows)(const hr_row_map *map, void *table, const void *list, int64_t begin,
                            int64_t end, hr_combination how) {
    if (map->length == 1)
        TYPED(put_sized)(*map, 1, table, list, begin, end, how);
    else
        TYPED(put_sized)(*map, map->length, table, list, begin, end, how);
}
