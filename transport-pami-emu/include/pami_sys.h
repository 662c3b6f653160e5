/* The sizes that are particular to this implementation of PAMI. pami.h includes this file. */
#ifndef PAMI_SYS_H
#define PAMI_SYS_H

#include <stdint.h>

/* The bytes in a pami_work_t and in a pami_memregion_t. */
#define PAMI_WORK_SIZE_STATIC (8 * sizeof(uintptr_t))
#define PAMI_CLIENT_MEMREGION_SIZE_STATIC (8 * sizeof(uintptr_t))

#endif
