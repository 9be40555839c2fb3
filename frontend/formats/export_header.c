// The header of an export: one declaration, under a list of what the object takes and gives.
#include "frontend/formats/exporting.h"
#include "ir/base/map.h"
#include "ir/base/text.h"

#include <unistd.h>

#define HEADER_START "// Exported by Gradplan "

// The caller named only the object, so nothing of their own may be lost to the header.
file_writer *export_create_header(exporting *job) {
  arena *a = &job->arena;
  const char *path = path_with_ending(a, job->path, ".h");
  file_view old = access(path, F_OK) == 0 ? file_map(a, path) : (file_view){0};
  if (old.size && !file_starts_with(&old, HEADER_START))
    file_fail(&old, PLAN_IO_ERROR,
              "the export's header would replace it, but no export wrote it: move it, or give the "
              "object another name");
  return file_create(a, path);
}

// Those that are not in `listed`, unless that is NULL.
static void list_tensors(text *out, const plan_t *plan, const char *kind,
                         const image_tensor *tensors, int64_t count, map *listed) {
  for (int i = 0; i < count; i++) {
    const char *name = plan->strings + tensors[i].name;
    if (listed && map_get_name(listed, name)) continue;
    if (listed) map_put_name(out->arena, listed, name, out);
    text_printf(out, "//   %-9s ", kind);
    text_quoted(out, name);
    text_printf(out, " %s\n", ir_type_text(&tensors[i].type).text);
  }
}

static void list_contents(const exporting *job, text *out) {
  const plan_sizes *sizes = &job->sizes;
  bool several = sizes->plans.count > 1;
  for (int i = 0; i < sizes->plans.count; i++) {
    const plan_t *plan = sizes->plans.items[i];
    if (several)
      text_printf(out, "// Size %d%s:\n", i, sizes->pads ? ", or less with padding" : "");
    list_tensors(out, plan, "input", plan->inputs, plan->image->inputs.count, NULL);
    list_tensors(out, plan, "output", plan->outputs, plan->image->outputs.count, NULL);
  }
  if (several) text_printf(out, "// All sizes:\n");
  map listed = {0};
  VEC_EACH (plan, sizes->plans)
    list_tensors(out, *plan, "variable", (*plan)->variables, (*plan)->image->variables.count,
                 &listed);
  VEC_EACH (op, job->custom_ops) {
    text_printf(out, "//   custom op ");
    text_quoted(out, (*op)->name);
    text_printf(out, "\n");
  }
}

void export_write_header(exporting *job, file_writer *out) {
  const char *name = job->symbol;
  text header = {&job->arena};
  text_printf(&header,
              HEADER_START GRADPLAN_VERSION
              " for %s. Link its object file and libgradplan_rt,\n"
              "// and make the plan with plan_from_export(&%s, ...).\n//\n",
              job->machine.name, name);
  list_contents(job, &header);
  text_printf(&header,
              "#ifndef GRADPLAN_EXPORTED_%s_H\n#define GRADPLAN_EXPORTED_%s_H\n\n"
              "#include <gradplan.h>\n\n"
              "PLAN_BEGIN_DECLS\nextern const plan_exported %s;\nPLAN_END_DECLS\n\n#endif\n",
              name, name, name);
  file_write(out, header.data, header.length);
}
