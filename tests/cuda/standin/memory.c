// The stand-in driver's memory.
//
// A device address is a host address with a bit set that no processor accepts, so host code that
// follows one faults. Each allocation starts as garbage, and lies between margins whose garbage
// must stay as it is, and those between pages that fault.
#include "tests/cuda/standin/driver.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DEVICE_BIT ((CUdeviceptr)1 << 54)
#define ALIGNMENT 256
// A NaN in every float type, and -1 in every integer type.
#define GARBAGE 0xff
// Past this size the rest of an allocation stays untouched, so that it takes no memory.
#define MOST_GARBAGE ((size_t)64 << 20)

typedef struct allocation {
  CUdeviceptr address;
  char *host, *pages;
  size_t bytes, page_bytes;
  CUcontext context;
} allocation;

static allocation *allocations;
static size_t allocation_count;

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

char *guarded_map(size_t bytes) {
  char *start = mmap(NULL, bytes + 2 * page_size(), PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return NULL;
  return mprotect(start + page_size(), bytes, PROT_READ | PROT_WRITE) ? NULL : start + page_size();
}

// ---- Finding ----

bool memory_is_device(CUdeviceptr address) { return address & DEVICE_BIT; }

static bool is_managed(CUdeviceptr address) {
  return standin()->shares_host_memory && !memory_is_device(address);
}

static allocation *find(CUdeviceptr address, size_t bytes) {
  for (size_t i = allocation_count; i--;) {
    allocation *a = &allocations[i];
    if (address >= a->address && bytes <= a->bytes && address - a->address <= a->bytes - bytes)
      return a;
  }
  return NULL;
}

void *memory_reach_any(CUdeviceptr address, size_t bytes) {
  const allocation *a = find(address, bytes);
  if (a) return a->host + (address - a->address);
  if (is_managed(address)) return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
  standin_complain(CUDA_ERROR_ILLEGAL_ADDRESS, "%zu bytes at %#llx are %s", bytes, address,
                   memory_is_device(address) ? "not within one live allocation"
                                             : "host memory, out of the device's reach");
  return NULL;
}

void *standin_reach(CUdeviceptr address, size_t bytes) {
  const allocation *a = find(address, bytes);
  if (!a || !memory_is_device(address) || a->context == lane_running_context())
    return memory_reach_any(address, bytes);
  standin_complain(CUDA_ERROR_ILLEGAL_ADDRESS, "%#llx is on another device", address);
  return NULL;
}

CUresult memory_check_margins(CUdeviceptr address) {
  const allocation *a = find(address, 0);
  if (!a) return CUDA_SUCCESS;
  const unsigned char *start = (unsigned char *)a->host;
  unsigned char all = GARBAGE;
  for (size_t i = 1; i <= ALIGNMENT; i++) all &= *(start - i);
  for (size_t i = a->bytes; i % ALIGNMENT; i++) all &= start[i];
  REQUIRE(all == GARBAGE, ILLEGAL_ADDRESS, "a write went outside an allocation of %zu bytes",
          a->bytes);
  return CUDA_SUCCESS;
}

// ---- Allocating ----

static CUresult allocate(CUdeviceptr *out_address, size_t bytes, bool on_device) {
  REQUIRE(bytes, INVALID_VALUE, "an allocation of 0 bytes");
  CUcontext context = context_current();
  size_t most = standin()->memory_bytes;
  if (on_device && (bytes > most || context->used_bytes + bytes > most))
    return CUDA_ERROR_OUT_OF_MEMORY;

  size_t padded = round_up(bytes, ALIGNMENT);
  allocation a = {.bytes = bytes, .page_bytes = round_up(padded + ALIGNMENT, page_size())};
  if (!(a.pages = guarded_map(a.page_bytes))) return CUDA_ERROR_OUT_OF_MEMORY;
  a.host = a.pages + a.page_bytes - padded;
  a.address = (uintptr_t)a.host | (on_device ? DEVICE_BIT : 0);
  a.context = context;
  memset(a.pages, GARBAGE, a.page_bytes < MOST_GARBAGE ? a.page_bytes : MOST_GARBAGE);
  memset(a.host + bytes, GARBAGE, padded - bytes);

  allocations = driver_resize(allocations, (allocation_count + 1) * sizeof a);
  allocations[allocation_count++] = a;
  standin()->live_objects++;
  if (on_device) context->used_bytes += bytes, standin()->live_bytes += bytes;
  *out_address = a.address;
  return CUDA_SUCCESS;
}

// The real driver happens to wait for the device first. Its manual doesn't promise to, so work
// that is still queued here finds the memory gone.
static CUresult release(CUdeviceptr address, bool on_device) {
  allocation *a = find(address, 0);
  REQUIRE(a && a->address == address && memory_is_device(address) == on_device, INVALID_VALUE,
          "%#llx is not the start of a live allocation of this kind", address);
  if (on_device) a->context->used_bytes -= a->bytes, standin()->live_bytes -= a->bytes;
  standin()->live_objects--;
  munmap(a->pages - page_size(), a->page_bytes + 2 * page_size());
  *a = allocations[--allocation_count];
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
  ENTER(CALL_USUAL | CALL_UNSAFE);
  return allocate(dptr, bytesize, true);
}

CUresult cuMemFree(CUdeviceptr dptr) {
  ENTER(CALL_CONTEXT | CALL_UNSAFE);
  return dptr ? release(dptr, true) : CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pp, size_t bytesize) {
  ENTER(CALL_USUAL | CALL_UNSAFE);
  CUdeviceptr address = 0;
  TRY(allocate(&address, bytesize, false));
  *pp = memory_reach_any(address, bytesize);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
  (void)Flags;
  return cuMemAllocHost(pp, bytesize);
}

CUresult cuMemFreeHost(void *p) {
  ENTER(CALL_CONTEXT | CALL_UNSAFE);
  return p ? release((uintptr_t)p, false) : CUDA_SUCCESS;
}

// ---- Queries ----

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  ENTER(CALL_CONTEXT);
  *total = standin()->memory_bytes;
  *free = *total - context_current()->used_bytes;
  return CUDA_SUCCESS;
}

// Memory that the driver doesn't know gives zeros.
CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr) {
  ENTER(CALL_FALLIBLE);
  const allocation *a = find(ptr, 1);
  CUmemorytype type = memory_is_device(ptr) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  for (unsigned i = 0; i < numAttributes; i++) {
    switch (attributes[i]) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      *(unsigned *)data[i] = a || is_managed(ptr) ? type : 0;
      break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(bool *)data[i] = is_managed(ptr); break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      *(int *)data[i] = a ? a->context->device : CU_DEVICE_INVALID;
      break;
    default:
      return standin_complain(CUDA_ERROR_INVALID_VALUE, "the stand-in has no pointer attribute %d",
                              attributes[i]);
    }
  }
  return CUDA_SUCCESS;
}
