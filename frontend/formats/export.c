// plan_export: writing entries as an object file and its header.
#include "codegen/elf_object.h"
#include "codegen/llvm/llvm.h"
#include "frontend/extract.h"
#include "frontend/formats/exporting.h"
#include "frontend/lower/lower.h"
#include "runtime/host/calls.h"
#include "runtime/host/custom_op.h"
#include "runtime/state/state.h"
#include "runtime/stored/family.h"

#include <dlfcn.h>
#include <string.h>

plan_export_options plan_export_options_default(void) { return (plan_export_options){0}; }

// ---- What was asked for ----

#define IDENTIFIER_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"

// What objects import, and the keywords of C and C++ that a model's file might be named for.
static const char taken_names[] =
    " main memcpy memmove memset auto bool case char class const default double "
    "export float int long new private public short static switch template ";

static bool starts_with(const char *string, const char *start) {
  return strncmp(string, start, strlen(start)) == 0;
}

// The linker would silently take an export named "log" or "time" for that function.
static bool is_in_c_library(const char *symbol) {
  void *maths = dlopen("libm.so.6", RTLD_LAZY | RTLD_NOLOAD); // a search goes on into libc
  bool found = maths && dlsym(maths, symbol);
  if (maths) dlclose(maths);
  dlerror(); // leaves no message for the host to find
  return found;
}

static void choose_names(exporting *job) {
  arena *a = &job->arena;
  if (!job->path || !*job->path) arena_fail(a, PLAN_INVALID_ARGUMENT, "the path is NULL or empty");
  if (path_has_suffix(job->path, ".h"))
    arena_fail(a, PLAN_INVALID_ARGUMENT, "export: got the path \"%s\", expected an object file's",
               job->path);
  const char *file_name = basename(path_with_ending(a, job->path, ""));
  char *symbol = arena_strdup(a, job->how.name ? job->how.name : file_name);
  for (char *at = symbol; !job->how.name && *(at += strspn(at, IDENTIFIER_CHARACTERS));) *at = '_';
  if (!*symbol || symbol[strspn(symbol, IDENTIFIER_CHARACTERS)] || strchr("0123456789", *symbol) ||
      starts_with(symbol, "plan_") || starts_with(symbol, "gradplan_") ||
      strstr(taken_names, arena_printf(a, " %s ", symbol)) || is_in_c_library(symbol))
    arena_fail(a, PLAN_BAD_NAME,
               "export: got the name \"%s\", expected a C identifier that neither Gradplan, the "
               "language nor the C library uses",
               symbol);
  job->symbol = symbol;
}

static void check_options(exporting *job) {
  plan_options *o = &job->options;
  if (USES_RESERVED(&job->how))
    arena_fail(&job->arena, PLAN_INVALID_ARGUMENT,
               "export: " RESERVED_MESSAGE("the export options"));
  if (o->backend == PLAN_AUTO) o->backend = PLAN_CPU;
  if (o->backend != PLAN_CPU)
    arena_fail(&job->arena, PLAN_UNSUPPORTED, "export: only PLAN_CPU plans can be exported");
  for (size_t i = 0; i < job->count; i++)
    if (job->entries[i]->group)
      arena_fail(&job->arena, PLAN_UNSUPPORTED, "export: the entry runs in a group of ranks");
  if (o->use_blas)
    arena_fail(&job->arena, PLAN_UNSUPPORTED,
               "export: use_blas is set, but exports have no OpenBLAS");
}

// Gives the variables of all the graphs room for their values, and lists one node for each name.
static ir_nodes make_room_for_values(arena *a, ir_graph *const *graphs, size_t count) {
  ir_nodes firsts = {0};
  map by_name = {0};
  for (size_t i = 0; i < count; i++) {
    ir_nodes variables = ir_find_all(a, graphs[i], OP_VARIABLE);
    VEC_EACH (node, variables) {
      ir_attrs *attrs = arena_copy(a, (*node)->attrs, sizeof *attrs);
      const ir_node *first = map_get_name(&by_name, attrs->name);
      bool is_known = first && ir_type_equal(first->type, (*node)->type);
      attrs->init = PLAN_INIT_DATA;
      attrs->data =
          is_known ? first->attrs->data : arena_new_blob(a, NULL, (size_t)ir_bytes(*node));
      (*node)->attrs = attrs;
      if (!first) map_put_name(a, &by_name, attrs->name, *node);
      if (!is_known) VEC_PUSH(a, firsts, *node);
    }
  }
  return firsts;
}

// All are read under one lock, so that a run on another thread cannot come between two of them.
static void read_values(arena *a, ir_nodes variables, const plan_state *state) {
  plan_error err;
  if (state_lock(state, false, &err) != PLAN_OK) arena_fail_with(a, &err);
  plan_status status = PLAN_OK;
  for (int i = 0; status == PLAN_OK && i < variables.count; i++) {
    const ir_node *node = variables.items[i];
    status = plan_state_read(state, node->attrs->name, ir_dtype(node), *ir_shape(node),
                             node->attrs->data->bytes, &err);
  }
  state_unlock(state, false);
  if (status != PLAN_OK) arena_fail_with(a, &err);
}

// The program that links the export gives one function for each name.
static void note_custom_op(exporting *job, const ir_attrs *attrs) {
  const custom_kernel *kernel = (const custom_kernel *)attrs->host.context->bytes;
  VEC_EACH (other, job->custom_ops) {
    if (strcmp((*other)->name, attrs->name) != 0) continue;
    const custom_kernel *known = (const custom_kernel *)(*other)->host.context->bytes;
    if (known->run == kernel->run && known->context == kernel->context) return;
    arena_fail(&job->arena, PLAN_BAD_NAME,
               "export: two custom ops are named \"%s\", with different functions or contexts",
               attrs->name);
  }
  VEC_PUSH(&job->arena, job->custom_ops, attrs);
}

static void find_custom_ops(exporting *job, const plan_t *plan) {
  for (const image_step *s = plan->steps; s < plan->steps + plan->image->steps.count; s++) {
    const host_step *host = s->kind == RUN_HOST ? host_step_of(&plan->hosts[s->code]) : NULL;
    if (host && host->node.attrs->host.run == custom_kernel_run)
      note_custom_op(job, host->node.attrs);
  }
}

// ---- The object ----

static ir_graph **extract_entries(exporting *job) {
  arena *a = &job->arena;
  if (!job->entries || job->count < 1 || job->count > PLAN_MAX_SIZES)
    arena_fail(a, PLAN_INVALID_ARGUMENT, "export: got %zu entries, expected a list of 1 to %d",
               job->entries ? job->count : 0, PLAN_MAX_SIZES);
  ir_graph **graphs = ARENA_NEW(a, ir_graph *, job->count);
  for (size_t i = 0; i < job->count; i++) graphs[i] = entry_extract(a, job->entries[i]);
  return graphs;
}

// The sizes share `kernels`, so one that several of them need is compiled and stored once.
static void add_size(exporting *job, const plan_entry *entry, const ir_graph *recorded,
                     codegen_kernels *kernels) {
  plan_t *plan = lower_without_code(&job->arena, entry, recorded, &job->options, kernels);
  plan->stats.threads = 1; // the program that loads it chooses
  plan->description =      // its first line counted them
      arena_printf(&job->arena, "plan %s, exported for %s%s", job->symbol, job->machine.name,
                   strchr(plan->description, '\n'));
  find_custom_ops(job, plan);
  VEC_PUSH(&job->arena, job->sizes.plans, plan);
}

// A section may lie anywhere in an ELF file. So the data's is pointed past the end of what LLVM
// made, and the tensors go straight from the graph to the file.
static void write_object(file_writer *out, const codegen_binary *code, const char *section_name,
                         const family *data) {
  size_t size = (size_t)round_up((int64_t)code->size, MEM_ALIGNMENT);
  void *object = memcpy(arena_alloc(out->file.arena, size), code->bytes, code->size);
  Elf64_Shdr *section = elf_section(object, section_name);
  section->sh_offset = size;
  section->sh_size = (uint64_t)family_size(data);
  file_write(out, object, size);
  family_write(data, file_take, out);
}

static void export_entries(void *context) {
  exporting *job = context;
  arena *a = &job->arena;
  ir_graph **recorded = extract_entries(job);
  choose_names(job);
  check_options(job);
  int cores = job->how.cores ? job->how.cores : (int)job->options.cores;
  job->machine = machine_find(a, job->how.cpu, cores, job->options.vector_width);
  if (job->options.autotune && job->machine.tuning)
    arena_fail(a, PLAN_UNSUPPORTED, "export: autotune times this machine, but the CPU is \"%s\"",
               job->machine.name);
  if (job->how.state) read_values(a, make_room_for_values(a, recorded, job->count), job->how.state);
  file_writer *object = file_create(a, job->path), *header = export_create_header(job);

  codegen_kernels kernels = {&job->machine.target};
  for (size_t i = 0; i < job->count; i++) add_size(job, job->entries[i], recorded[i], &kernels);
  export_arrange_sizes(job);
  family data = family_of(a, &job->sizes);
  export_check_variables(job);
  wire_put_string(&data.head, job->machine.name);
  wire_put(&data.head, (int64_t)job->machine.features);

  const char *section;
  codegen_binary code = llvm_compile_export(a, &kernels, VEC_LAST(job->sizes.plans), &job->machine,
                                            job->symbol, &section);
  write_object(object, &code, section, &data);
  export_write_header(job, header);
  file_commit(header); // it only declares a name, so it suits the old object if the new one fails
  file_commit(object);
}

plan_status plan_export_sizes(const plan_entry *const *entries, size_t count, const char *path,
                              const plan_options *options,
                              const plan_export_options *export_options, plan_error *err) {
  exporting job = {entries, count, path, options ? *options : plan_options_default(),
                   export_options ? *export_options : plan_export_options_default()};
  return arena_run(&job.arena, export_entries, &job, err);
}

plan_status plan_export(const plan_entry *entry, const char *path, const plan_options *options,
                        const plan_export_options *export_options, plan_error *err) {
  return plan_export_sizes(&entry, 1, path, options, export_options, err);
}
