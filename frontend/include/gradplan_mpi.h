// Groups of ranks on MPI. This header belongs to libgradplan_mpi, the only part that links MPI.
#ifndef GRADPLAN_MPI_H
#define GRADPLAN_MPI_H

// In C++, mpi.h would otherwise bring in the old C++ bindings, which need a library of their own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif

#include <gradplan.h>

// Only plan_mpi_group needs it.
#if __has_include(<mpi.h>)
#include <mpi.h>
#endif

PLAN_BEGIN_DECLS

// Every rank makes the same call. Each returns a group to free with plan_group_free, or NULL.

// The processes that the launcher started. If MPI is not initialized, this does that, and freeing
// the last group finalizes it. A program that no launcher started gets a group of one, without MPI,
// and so does srun's only task. Several tasks of an srun without PMI get PLAN_UNAVAILABLE.
PLAN_API plan_group *plan_mpi_world(plan_error *err);

#ifdef MPI_VERSION
// The ranks of the host's own communicator, which is duplicated. MPI's initialization and error
// handlers stay the host's. Its thread level must let the threads that run plans call MPI.
PLAN_API plan_group *plan_mpi_group(MPI_Comm communicator, plan_error *err);
#endif

PLAN_END_DECLS

#endif
