// The tables of one run, as rows for page_table.
#ifndef BENCH_REPORT_TABLES_H
#define BENCH_REPORT_TABLES_H

#include <jansson.h>

// A row for each result, with all that is known of it.
json_t *table_of_results(const json_t *run);

// A row for each case, and a column for each backend.
json_t *table_of_times(const json_t *run);
json_t *table_of_compile_times(const json_t *run);
json_t *table_of_memory(const json_t *run);

// The time to record and to differentiate a node, for the cases that have it.
json_t *table_of_recording(const json_t *run);

// The processes' memory and the cost of a new size, for each result of the suite `serve`.
json_t *table_of_serving(const json_t *run);
// The speed and the memory, for each result of the suite `llm`.
json_t *table_of_generating(const json_t *run);
// The same for the suite `lora`.
json_t *table_of_finetuning(const json_t *run);

// A row for each kernel of a result that was profiled.
json_t *table_of_kernels(const json_t *result);

#endif
