/* Combines rows into one table, for the type ELEMENT. Sums and products are made in WIDE, which is
 * unsigned for integers so that they wrap. */
static void NAME(const hr_row_map *map, void *table, const void *list, int64_t begin, int64_t end,
                 hr_combination how) {
    int64_t length = map->length;
    for (int64_t i = 0; i < map->count; i++) {
        if (map->rows[i] < begin || map->rows[i] >= end) continue;
        ELEMENT *restrict to = (ELEMENT *)table + map->rows[i] * length;
        const ELEMENT *restrict from = (const ELEMENT *)list + i * length;
        if (how == HR_COMBINE_REPLACE && length == 1)
            *to = *from;
        else if (how == HR_COMBINE_REPLACE)
            memcpy(to, from, length * sizeof *to);
        else if (how == HR_COMBINE_ADD)
            for (int64_t k = 0; k < length; k++) to[k] = (ELEMENT)((WIDE)to[k] + (WIDE)from[k]);
        else if (how == HR_COMBINE_MUL)
            for (int64_t k = 0; k < length; k++) to[k] = (ELEMENT)((WIDE)to[k] * (WIDE)from[k]);
        else if (how == HR_COMBINE_MAX)
            for (int64_t k = 0; k < length; k++)
                to[k] = from[k] > to[k] || isnan((double)from[k]) ? from[k] : to[k];
        else
            for (int64_t k = 0; k < length; k++)
                to[k] = from[k] < to[k] || isnan((double)from[k]) ? from[k] : to[k];
    }
}

#undef NAME
#undef ELEMENT
#undef WIDE
