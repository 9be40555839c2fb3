// The accesses of PTX that is rewritten as C. Each is checked for its alignment, and for a race:
// two threads touch one element with no barrier between them, and one of them writes.

// The latest accesses of an element. Elements that share a record forget each other's.
typedef struct ptx_record {
  u64 address;
  struct ptx_touch {
    u64 launch, block;
    u32 thread, barriers;
  } write, reads[2]; // by two different threads
} ptx_record;

#define PTX_RECORDS 65521
static ptx_record ptx_records[PTX_RECORDS];

// A block's shared memory is its own.
static bool ptx_conflicts(const struct ptx_touch *earlier, const struct ptx_touch *now,
                          bool shared) {
  if (earlier->launch != now->launch) return false;
  if (earlier->block != now->block) return !shared;
  return earlier->thread != now->thread && earlier->barriers == now->barriers;
}

// A thread past the end of a tensor reads the last element, perhaps as its owner writes it, and
// discards it. So in global memory only two writes count.
static void ptx_touch(u64 address, bool writes, bool shared) {
  ptx_record *r = &ptx_records[address % PTX_RECORDS];
  struct ptx_touch now = {shim->launch, blockIdx.x, threadIdx.x, shim->barriers};
  if (r->address != address) r->write.launch = r->reads[0].launch = r->reads[1].launch = 0;
  r->address = address;
  if (ptx_conflicts(&r->write, &now, shared) ||
      (writes &&
       (ptx_conflicts(&r->reads[0], &now, shared) || ptx_conflicts(&r->reads[1], &now, shared))))
    shim->race(shared);
  if (!writes && r->reads[0].thread != now.thread) r->reads[1] = r->reads[0];
  *(writes ? &r->write : &r->reads[0]) = now;
}

static void *ptx_access(u64 address, int lanes, int size, bool writes, bool shared) {
  if (shared) address = (u64)shim->shared + (u32)address;
  if (address % (lanes * size)) shim->misaligned(lanes * size);
  for (int i = 0; i < lanes && (shared || writes); i++)
    ptx_touch(address + i * size, writes, shared);
  return (void *)address;
}

// A piece of a matrix, which other accesses may see as elements of any size from 16 bits up.
static void *ptx_piece(u32 address, int bytes, bool writes) {
  return ptx_access(address, bytes / 2, 2, writes, true);
}
