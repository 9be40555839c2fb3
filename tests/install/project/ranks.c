// Links the MPI component. With no launcher, its group has one rank. It is valid C11 and C++17.
#include <gradplan_mpi.h>

int main(void) {
  plan_group *world = plan_mpi_world(NULL);
  bool is_alone = world && plan_group_size(world) == 1;
  plan_group_free(world);
  return is_alone ? 0 : 1;
}
