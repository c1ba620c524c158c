/*
 * What a history node says about its records: a summary, and a Bloom filter of the key column.
 *
 * A summary holds for each column its count of non-NULL values and, for an exact or float column,
 * their sum, sum of squares, least and greatest. Zeroed, a summary or filter is that of no records.
 * The bytes for floats depend on the order: an epoch's values are added in that of their records.
 */
#ifndef BULLA_SUMMARY_H
#define BULLA_SUMMARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/record.h"

#define BULLA_FILTER_HASHES 7

/* The size of the summary of the first `count` columns, which is a prefix of the whole. */
size_t bulla_summary_size(const bulla_column *columns, size_t count);

/* The version of the nodes that have such summaries. */
uint8_t bulla_summary_version(const bulla_column *columns, size_t count);

/* The column as a node of that version sums it up. */
bulla_column bulla_summary_column(bulla_column column, uint8_t version);

/* Adds one value to its column's part of a summary, and returns the next column's part. */
uint8_t *bulla_summary_add(uint8_t *part, bulla_column column, bulla_value value);

/* Adds a summary of the first `count` columns. */
void bulla_summary_merge(uint8_t *summary, const uint8_t *other, const bulla_column *columns,
                         size_t count);

/* A filter never holds NULL. */
void bulla_filter_add(uint8_t *filter, size_t size, bulla_value key);
bool bulla_filter_may_hold(const uint8_t *filter, size_t size, bulla_value key);

#endif
