// plan_export: writing an entry as an object file and its header.
#include "codegen/elf_object.h"
#include "codegen/llvm/llvm.h"
#include "frontend/extract.h"
#include "frontend/lower/lower.h"
#include "runtime/files/file_io.h"
#include "runtime/host/calls.h"
#include "runtime/host/custom_op.h"
#include "runtime/state/state.h"
#include "runtime/stored/bundle.h"

#include <dlfcn.h>
#include <gradplan/export.h>
#include <string.h>
#include <unistd.h>

typedef struct exporting {
  const plan_entry *entry;
  const char *path;
  plan_options options;
  plan_export_options how;
  arena arena;

  const char *symbol; // the C name
  machine machine;
  plan_t *plan;
  VEC(const ir_attrs *) custom_ops; // one for each name
} exporting;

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
  if (job->entry->group)
    arena_fail(&job->arena, PLAN_UNSUPPORTED, "export: the entry runs in a group of ranks");
  if (o->use_blas)
    arena_fail(&job->arena, PLAN_UNSUPPORTED,
               "export: use_blas is set, but exports have no OpenBLAS");
}

// All are read under one lock, so that a run on another thread cannot come between two of them.
static void start_from_state(arena *a, ir_graph *g, const plan_state *state) {
  ir_nodes variables = ir_find_all(a, g, OP_VARIABLE);
  VEC_EACH (node, variables) {
    ir_attrs *attrs = arena_copy(a, (*node)->attrs, sizeof *attrs);
    attrs->init = PLAN_INIT_DATA;
    attrs->data = arena_new_blob(a, NULL, (size_t)ir_bytes(*node));
    (*node)->attrs = attrs;
  }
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

static void find_custom_ops(exporting *job) {
  const plan_t *plan = job->plan;
  for (const image_step *s = plan->steps; s < plan->steps + plan->image->steps.count; s++) {
    const host_step *host = s->kind == RUN_HOST ? host_step_of(&plan->hosts[s->code]) : NULL;
    if (host && host->node.attrs->host.run == custom_kernel_run)
      note_custom_op(job, host->node.attrs);
  }
}

// ---- The header ----

#define HEADER_START "// Exported by Gradplan "

// The caller named only the object, so nothing of their own may be lost to the header.
static file_writer *create_header(exporting *job) {
  arena *a = &job->arena;
  const char *path = path_with_ending(a, job->path, ".h");
  file_view old = access(path, F_OK) == 0 ? file_map(a, path) : (file_view){0};
  if (old.size && !file_starts_with(&old, HEADER_START))
    file_fail(&old, PLAN_IO_ERROR,
              "the export's header would replace it, but no export wrote it: move it, or give the "
              "object another name");
  return file_create(a, path);
}

static void list_tensors(text *out, const plan_t *plan, const char *kind,
                         const image_tensor *tensors, int64_t count) {
  for (int i = 0; i < count; i++) {
    text_printf(out, "//   %-9s ", kind);
    text_quoted(out, plan->strings + tensors[i].name);
    text_printf(out, " %s\n", ir_type_text(&tensors[i].type).text);
  }
}

static const char *header_text(exporting *job) {
  const plan_t *plan = job->plan;
  const char *name = job->symbol;
  text out = {&job->arena};
  text_printf(&out,
              HEADER_START GRADPLAN_VERSION
              " for %s. Link its object file and "
              "libgradplan_rt,\n// and make the plan with plan_from_export(&%s, ...).\n//\n",
              job->machine.name, name);
  list_tensors(&out, plan, "input", plan->inputs, plan->image->inputs.count);
  list_tensors(&out, plan, "output", plan->outputs, plan->image->outputs.count);
  list_tensors(&out, plan, "variable", plan->variables, plan->image->variables.count);
  VEC_EACH (op, job->custom_ops) {
    text_printf(&out, "//   custom op ");
    text_quoted(&out, (*op)->name);
    text_printf(&out, "\n");
  }
  text_printf(&out,
              "#ifndef GRADPLAN_EXPORTED_%s_H\n#define GRADPLAN_EXPORTED_%s_H\n\n"
              "#include <gradplan.h>\n\n"
              "PLAN_BEGIN_DECLS\nextern const plan_exported %s;\nPLAN_END_DECLS\n\n#endif\n",
              name, name, name);
  return text_string(&out);
}

// ---- The object ----

static bundle make_bundle(exporting *job) {
  plan_t *plan = job->plan;
  plan->stats.threads = 1; // the program that loads it chooses
  plan->description =      // its first line counted them
      arena_printf(&job->arena, "plan %s, exported for %s%s", job->symbol, job->machine.name,
                   strchr(plan->description, '\n'));
  bundle b = bundle_of(&job->arena, plan, &(bundle_common){0});
  wire_put_string(&b.head, job->machine.name);
  wire_put(&b.head, (int64_t)job->machine.features);
  return b;
}

// A section may lie anywhere in an ELF file. So the bundle's is pointed past the end of what LLVM
// made, and the constants go straight from the graph to the file.
static void write_object(file_writer *out, const codegen_binary *code, const char *section_name,
                         const bundle *b) {
  size_t size = (size_t)round_up((int64_t)code->size, MEM_ALIGNMENT);
  void *object = memcpy(arena_alloc(out->file.arena, size), code->bytes, code->size);
  Elf64_Shdr *section = elf_section(object, section_name);
  section->sh_offset = size;
  section->sh_size = (uint64_t)bundle_size(b);
  file_write(out, object, size);
  bundle_write(b, file_take, out);
}

static void export_entry(void *context) {
  exporting *job = context;
  arena *a = &job->arena;
  ir_graph *recorded = entry_extract(a, job->entry);
  choose_names(job);
  check_options(job);
  int cores = job->how.cores ? job->how.cores : (int)job->options.cores;
  job->machine = machine_find(a, job->how.cpu, cores, job->options.vector_width);
  if (job->how.state) start_from_state(a, recorded, job->how.state);
  file_writer *object = file_create(a, job->path);
  file_writer *header = create_header(job);

  codegen_kernels kernels = {&job->machine.target};
  job->plan = lower_without_code(a, job->entry, recorded, &job->options, &kernels);
  find_custom_ops(job);
  bundle b = make_bundle(job);
  const char *section;
  codegen_binary code =
      llvm_compile_export(a, &kernels, job->plan, &job->machine, job->symbol, &section);
  write_object(object, &code, section, &b);
  const char *declarations = header_text(job);
  file_write(header, declarations, strlen(declarations));
  file_commit(header); // it only declares a name, so it suits the old object if the new one fails
  file_commit(object);
}

plan_status plan_export(const plan_entry *entry, const char *path, const plan_options *options,
                        const plan_export_options *export_options, plan_error *err) {
  exporting job = {entry, path, options ? *options : plan_options_default(),
                   export_options ? *export_options : plan_export_options_default()};
  return arena_run(&job.arena, export_entry, &job, err);
}
