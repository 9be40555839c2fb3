#include "idx.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

// Keeps a file's size within what one gzread can return.
#define MAX_ITEMS 2000000

// A big-endian 32-bit number, or 0 at the end of the file.
static uint32_t read_number(gzFile file) {
  uint8_t b[4];
  if (gzread(file, b, sizeof b) != sizeof b) return 0;
  return (uint32_t)b[0] << 24 | (uint32_t)b[1] << 16 | (uint32_t)b[2] << 8 | b[3];
}

// The header is 0x0800 + the rank, then each size. Rank 1 is labels, and rank 3 is images.
static void *read_items(gzFile file, unsigned rank, int *out_count) {
  if (read_number(file) != 0x0800 + rank) return NULL;
  uint32_t count = read_number(file), bytes = count;
  if (count == 0 || count > MAX_ITEMS) return NULL;
  for (unsigned axis = 1; axis < rank; axis++, bytes *= SIDE)
    if (read_number(file) != SIDE) return NULL;
  void *items = malloc(bytes);
  *out_count = (int)count;
  if (items && gzread(file, items, bytes) == (int)bytes && gzgetc(file) < 0) return items;
  free(items);
  return NULL;
}

static void *read_file(const char *folder, const char *split, const char *kind, unsigned rank,
                       int *out_count) {
  char path[4096];
  gzFile file = NULL;
  for (int zipped = 1; zipped >= 0 && !file; zipped--) {
    snprintf(path, sizeof path, "%s/%s-%s-idx%u-ubyte%s", folder, split, kind, rank,
             zipped ? ".gz" : "");
    file = gzopen(path, "rb"); // reads plain files too
  }
  if (!file) {
    fprintf(stderr, "error: cannot open %s, with or without .gz\n", path);
    return NULL;
  }
  void *items = read_items(file, rank, out_count);
  if (gzclose(file) == Z_OK && items) return items;
  fprintf(stderr, "error: %s is damaged, or is not an IDX file of %s\n", path,
          rank == 1 ? "labels" : "28x28 images");
  free(items);
  return NULL;
}

bool dataset_read(const char *folder, const char *split, dataset *out_data) {
  dataset data = {0};
  int labelled = 0;
  data.images = read_file(folder, split, "images", 3, &data.count);
  if (data.images) data.labels = read_file(folder, split, "labels", 1, &labelled);
  bool whole = data.labels && labelled == data.count;
  if (data.labels && !whole)
    fprintf(stderr, "error: %s has %d %s images, but %d labels\n", folder, data.count, split,
            labelled);
  if (!whole) dataset_free(&data);
  *out_data = data;
  return whole;
}

void dataset_free(dataset *data) {
  free(data->images);
  free(data->labels);
  *data = (dataset){0};
}
