// How many cores this process may keep busy.
#ifndef RUNTIME_SYSTEM_CORES_H
#define RUNTIME_SYSTEM_CORES_H

// The cores in the calling thread's affinity mask, or the cgroup's quota if that is smaller.
int cores_allowed(void);
// The same for the masks of all the process's threads together, so it is the same whichever asks.
int cores_of_process(void);

// The tightest CPU quota of the process's cgroup (version 1 or 2) and those above it, rounded up to
// whole cores; INT_MAX if there is none. `proc` is the process's folder, /proc/self.
int cores_in_quota(const char *proc);

#endif
