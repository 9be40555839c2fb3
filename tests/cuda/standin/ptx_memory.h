// The accesses of PTX that is rewritten as C. Each is checked for its alignment, and for a race.

// The latest write of an element of global memory. Elements that share a record forget each
// other's.
typedef struct ptx_record {
  u64 address, launch, block;
  u32 thread, barriers;
} ptx_record;

#define PTX_RECORDS 65521
static ptx_record ptx_records[PTX_RECORDS];

// A thread past the end of a tensor reads the last element, perhaps as its owner writes it, and
// discards it. So in global memory only two writes count.
static void ptx_write(u64 address) {
  ptx_record *r = &ptx_records[address % PTX_RECORDS];
  if (r->address == address && r->launch == shim->launch &&
      (r->block != blockIdx.x || (r->thread != threadIdx.x && r->barriers == shim->barriers)))
    shim->race(false);
  r->address = address, r->launch = shim->launch, r->block = blockIdx.x;
  r->thread = threadIdx.x, r->barriers = shim->barriers;
}

static void *ptx_shared(u32 address) { return (char *)shim->shared + address; }

static void *ptx_access(u64 address, int lanes, int size, bool writes, bool shared) {
  if (shared) address = (u64)ptx_shared(address);
  if (address % (lanes * size)) shim->misaligned(lanes * size);
  if (shared) return shim->touch((void *)address, lanes * size, writes);
  for (int i = 0; i < lanes && writes; i++) ptx_write(address + i * size);
  return (void *)address;
}
