/* Which columns of a table are its index, its features and its labels. */
#ifndef DATA_TEXT_COLUMNS_H
#define DATA_TEXT_COLUMNS_H

#include "text/table.h"

/* Stores a bundle, or else NULL and fills the table, which is to be cleared in any case. */
hr_status hrd_open_data_file(const char *path, const hr_data_options *options, hrd_table *table,
                             hr_bundle **out_bundle);

/* Whether a cell is a usual heading of an index, of file names or of labels. */
bool hrd_is_heading(const char *cell);

/* Marks the labels of a table that also holds the features for `port`: the columns that `names`
 * lists, or else any that is clearly meant. A list has names, numbers from 1, first or last. */
hr_status hrd_find_label_column(hrd_table *table, const hr_port *port, const char *names,
                                bool are_classes, const hr_data_options *options);
/* Marks the labels of a table that holds no features, for the port of the labels. */
hr_status hrd_choose_label_columns(hrd_table *table, const hr_port *port, const char *names);

/* A new tensor of the columns that `names` lists; or else of those that training had, if `known` is
 * an array of their names and all are there; or else of all but the index and any labels. */
hr_status hrd_take_features(hrd_table *table, const hr_port *port, const char *names,
                            const json_t *known, const hr_data_options *options,
                            hr_tensor **out_tensor);
/* After that: a new array of their names, or NULL if they have none. */
json_t *hrd_feature_names(const hrd_table *table);

/* The marked labels: numbers, or else a name for each row. Starts as {0}. */
typedef struct label_values {
    hr_tensor *numbers;
    hrd_texts names;
} label_values;

hr_status hrd_take_labels(const hrd_table *table, label_values *labels);
void hrd_labels_clear(label_values *labels);

/* Of the cells of a column that is named as identifiers are, and of their order; or 0. */
uint32_t hrd_identifier_checksum(const hrd_table *table);

#endif
