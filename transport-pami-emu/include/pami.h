/* PAMI, the Parallel Active Messaging Interface, on libfabric and other back ends.
 *
 * Link with -lpami. docs/pami.md tells how to run a program, and what differs from IBM's library.
 * A null or invalid argument gives PAMI_INVAL, and PAMI_Error_text then names the cause. */
#ifndef PAMI_H
#define PAMI_H

#include <stdint.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "pami_sys.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Basics ---- */

typedef enum {
  PAMI_SUCCESS = 0, PAMI_NERROR = -1, PAMI_ERROR = 1, PAMI_INVAL, PAMI_UNIMPL, PAMI_EAGAIN,
  PAMI_ENOMEM, PAMI_SHUTDOWN, PAMI_CHECK_ERRNO, PAMI_OTHER, PAMI_RESULT_EXT = 1000
} pami_result_t;

typedef void *pami_client_t;
typedef void *pami_context_t;
typedef void *pami_type_t;
typedef void *pami_geometry_t;
typedef void *pami_extension_t;
typedef uint32_t pami_task_t;
/* A task's number is also the endpoint of its first context. */
typedef uint32_t pami_endpoint_t;
typedef size_t pami_algorithm_t;
typedef uintptr_t pami_work_t[PAMI_WORK_SIZE_STATIC / sizeof(uintptr_t)];
/* Plain bytes, which may be copied and sent to other tasks. */
typedef uintptr_t pami_memregion_t[PAMI_CLIENT_MEMREGION_SIZE_STATIC / sizeof(uintptr_t)];

extern pami_client_t PAMI_CLIENT_NULL;
extern pami_context_t PAMI_CONTEXT_NULL;
extern pami_type_t PAMI_TYPE_NULL;
extern pami_geometry_t PAMI_GEOMETRY_NULL;
extern pami_algorithm_t PAMI_ALGORITHM_NULL;
extern pami_endpoint_t PAMI_ENDPOINT_NULL;
extern size_t PAMI_ALL_CONTEXTS;

typedef void (*pami_event_function)(pami_context_t context, void *cookie, pami_result_t result);
/* Is called again by later advances for as long as it returns PAMI_EAGAIN. */
typedef pami_result_t (*pami_work_function)(pami_context_t context, void *cookie);
/* Computes target = target op source, on whole atoms. */
typedef void (*pami_data_function)(void *target, void *source, size_t bytes, void *cookie);

/* Describes this thread's last failure, and returns the length of what it wrote. */
size_t PAMI_Error_text(char *string, size_t length);

/* ---- Configuration. Every attribute is read-only. ---- */

typedef enum {
  PAMI_CLIENT_CLOCK_MHZ = 100, PAMI_CLIENT_CONST_CONTEXTS, PAMI_CLIENT_HWTHREADS_AVAILABLE,
  PAMI_CLIENT_MEMREGION_SIZE, PAMI_CLIENT_MEM_SIZE, PAMI_CLIENT_NUM_TASKS,
  PAMI_CLIENT_NUM_LOCAL_TASKS, PAMI_CLIENT_LOCAL_TASKS, PAMI_CLIENT_NUM_CONTEXTS,
  PAMI_CLIENT_PROCESSOR_NAME, PAMI_CLIENT_TASK_ID, PAMI_CLIENT_WTIMEBASE_MHZ, PAMI_CLIENT_WTICK,
  PAMI_CLIENT_NONCONTIG, PAMI_CLIENT_MEMORY_OPTIMIZE,
  PAMI_CONTEXT_DISPATCH_ID_MAX = 200,
  PAMI_DISPATCH_RECV_IMMEDIATE_MAX = 300, PAMI_DISPATCH_SEND_IMMEDIATE_MAX,
  PAMI_DISPATCH_ATOM_SIZE_MAX,
  PAMI_GEOMETRY_OPTIMIZE = 400, PAMI_GEOMETRY_NONCONTIG, PAMI_GEOMETRY_MEMORY_OPTIMIZE,
  PAMI_TYPE_DATA_SIZE = 500, PAMI_TYPE_DATA_EXTENT, PAMI_TYPE_ATOM_SIZE,
  PAMI_ATTRIBUTE_NAME_EXT = 1000
} pami_attribute_name_t;

typedef union {
  size_t intval;
  double doubleval;       /* PAMI_CLIENT_WTICK */
  const char *chararray;  /* PAMI_CLIENT_PROCESSOR_NAME */
  const size_t *intarray; /* PAMI_CLIENT_LOCAL_TASKS */
} pami_attribute_value_t;

typedef struct {
  pami_attribute_name_t name;
  pami_attribute_value_t value;
} pami_configuration_t;

typedef char *pami_user_key_t;
typedef char *pami_user_value_t;
typedef struct {
  pami_user_key_t key;
  pami_user_value_t value;
} pami_user_config_t;

/* ---- Clients, contexts and endpoints ---- */

/* Waits for all tasks, which create their clients in one order. */
pami_result_t PAMI_Client_create(const char *name, pami_client_t *client,
    pami_configuration_t configuration[], size_t num_configs);
pami_result_t PAMI_Client_destroy(pami_client_t *client);
pami_result_t PAMI_Client_query(pami_client_t client, pami_configuration_t configuration[],
    size_t num_configs);
pami_result_t PAMI_Client_update(pami_client_t client, pami_configuration_t configuration[],
    size_t num_configs);

/* Makes all of a client's contexts. The index of each is its offset. */
pami_result_t PAMI_Context_createv(pami_client_t client, pami_configuration_t configuration[],
    size_t num_configs, pami_context_t contexts[], size_t ncontexts);
/* Waits until what they have sent has arrived. */
pami_result_t PAMI_Context_destroyv(pami_context_t *contexts, size_t ncontexts);
pami_result_t PAMI_Context_query(pami_context_t context, pami_configuration_t configuration[],
    size_t num_configs);
pami_result_t PAMI_Context_update(pami_context_t context, pami_configuration_t configuration[],
    size_t num_configs);

/* Poll up to `maximum` rounds, until one does something. They succeed even if none does. */
pami_result_t PAMI_Context_advance(pami_context_t context, size_t maximum);
pami_result_t PAMI_Context_advancev(pami_context_t contexts[], size_t count, size_t maximum);
pami_result_t PAMI_Context_trylock_advancev(pami_context_t contexts[], size_t count,
    size_t maximum);

/* An advisory lock, which is not recursive. */
pami_result_t PAMI_Context_lock(pami_context_t context);
pami_result_t PAMI_Context_trylock(pami_context_t context);
pami_result_t PAMI_Context_unlock(pami_context_t context);
/* From any thread, without the lock. */
pami_result_t PAMI_Context_post(pami_context_t context, pami_work_t *work, pami_work_function fn,
    void *cookie);

pami_result_t PAMI_Endpoint_create(pami_client_t client, pami_task_t task, size_t offset,
    pami_endpoint_t *endpoint);
pami_result_t PAMI_Endpoint_query(pami_endpoint_t endpoint, pami_task_t *task, size_t *offset);
pami_result_t PAMI_Purge(pami_context_t context, pami_endpoint_t *dest, size_t count);
pami_result_t PAMI_Resume(pami_context_t context, pami_endpoint_t *dest, size_t count);

double PAMI_Wtime(pami_client_t client);
unsigned long long PAMI_Wtimebase(pami_client_t client);

/* There are no extensions. */
pami_result_t PAMI_Extension_open(pami_client_t client, const char *name,
    pami_extension_t *extension);
pami_result_t PAMI_Extension_close(pami_extension_t extension);
void *PAMI_Extension_symbol(pami_extension_t extension, const char *name);

/* ---- Types and data functions ---- */

extern pami_type_t PAMI_TYPE_BYTE, PAMI_TYPE_SIGNED_CHAR, PAMI_TYPE_UNSIGNED_CHAR,
    PAMI_TYPE_SIGNED_SHORT, PAMI_TYPE_UNSIGNED_SHORT, PAMI_TYPE_SIGNED_INT, PAMI_TYPE_UNSIGNED_INT,
    PAMI_TYPE_SIGNED_LONG, PAMI_TYPE_UNSIGNED_LONG, PAMI_TYPE_SIGNED_LONG_LONG,
    PAMI_TYPE_UNSIGNED_LONG_LONG, PAMI_TYPE_FLOAT, PAMI_TYPE_DOUBLE, PAMI_TYPE_LONG_DOUBLE,
    PAMI_TYPE_LOGICAL1, PAMI_TYPE_LOGICAL2, PAMI_TYPE_LOGICAL4, PAMI_TYPE_LOGICAL8,
    PAMI_TYPE_SINGLE_COMPLEX, PAMI_TYPE_DOUBLE_COMPLEX, PAMI_TYPE_LOC_2INT, PAMI_TYPE_LOC_2FLOAT,
    PAMI_TYPE_LOC_2DOUBLE, PAMI_TYPE_LOC_SHORT_INT, PAMI_TYPE_LOC_FLOAT_INT,
    PAMI_TYPE_LOC_DOUBLE_INT, PAMI_TYPE_LOC_LONG_INT, PAMI_TYPE_LOC_LONGDOUBLE_INT;

/* These are tokens, and cannot be called. NULL means PAMI_DATA_COPY. */
extern pami_data_function PAMI_DATA_COPY, PAMI_DATA_NOOP, PAMI_DATA_MAX, PAMI_DATA_MIN,
    PAMI_DATA_SUM, PAMI_DATA_PROD, PAMI_DATA_LAND, PAMI_DATA_LOR, PAMI_DATA_LXOR, PAMI_DATA_BAND,
    PAMI_DATA_BOR, PAMI_DATA_BXOR, PAMI_DATA_MAXLOC, PAMI_DATA_MINLOC;

pami_result_t PAMI_Type_create(pami_type_t *type);
/* Copy i lies at cursor + offset + i * stride, and the cursor moves on to where copy `count` would.
 * */
pami_result_t PAMI_Type_add_simple(pami_type_t type, size_t bytes, size_t offset, size_t count,
    size_t stride);
pami_result_t PAMI_Type_add_typed(pami_type_t type, pami_type_t subtype, size_t offset,
    size_t count, size_t stride);
/* The extent is the final cursor. The atom is 1 to 128 and divides the length of every block. */
pami_result_t PAMI_Type_complete(pami_type_t type, size_t atom_size);
pami_result_t PAMI_Type_query(pami_type_t type, pami_configuration_t configuration[],
    size_t num_configs);
/* The image lasts as long as the type. */
pami_result_t PAMI_Type_serialize(pami_type_t type, void **address, size_t *size);
pami_result_t PAMI_Type_deserialize(pami_type_t *type, void *address, size_t size);
pami_result_t PAMI_Type_destroy(pami_type_t *type);
/* The offsets and the size count packed bytes. */
pami_result_t PAMI_Type_transform_data(void *src_addr, pami_type_t src_type, size_t src_offset,
    void *dst_addr, pami_type_t dst_type, size_t dst_offset, size_t size,
    pami_data_function data_fn, void *cookie);

/* ---- Active messages ---- */

typedef enum { PAMI_HINT_DEFAULT, PAMI_HINT_ENABLE, PAMI_HINT_DISABLE,
    PAMI_HINT_INVALID } pami_hint_t;

/* Binding, and the same on every task. */
typedef struct {
  unsigned multicontext : 2;
  unsigned long_header : 2;
  unsigned recv_contiguous : 2;
  unsigned recv_copy : 2;
  unsigned recv_immediate : 2;
  unsigned consistency : 2;
  unsigned buffer_registered : 2;
  unsigned remote_async_progress : 2;
  unsigned use_rdma : 2;
  unsigned use_shmem : 2;
  unsigned queue_immediate : 2;
} pami_dispatch_hint_t;

/* Never read. */
typedef struct {
  unsigned reserved0 : 12;
  unsigned buffer_registered : 2;
  unsigned remote_async_progress : 2;
  unsigned use_rdma : 2;
  unsigned use_shmem : 2;
  unsigned reserved1 : 2;
} pami_send_hint_t;

typedef struct {
  struct iovec header;
  struct iovec data;
  size_t dispatch;
  pami_send_hint_t hints;
  pami_endpoint_t dest;
} pami_send_immediate_t;

typedef struct {
  void *cookie;
  pami_event_function local_fn;  /* the buffers may be reused */
  pami_event_function remote_fn; /* the target has consumed the message */
} pami_send_event_t;

typedef struct {
  pami_send_immediate_t send;
  pami_send_event_t events;
} pami_send_t;

typedef struct {
  pami_send_immediate_t send; /* data.iov_len counts packed bytes */
  pami_send_event_t events;
  struct {
    pami_type_t type;
    size_t offset;
    pami_data_function data_fn;
    void *data_cookie;
  } typed;
} pami_send_typed_t;

/* A handler gets it zeroed, with the type PAMI_TYPE_BYTE. */
typedef struct {
  void *cookie;
  pami_event_function local_fn;
  void *addr;
  pami_type_t type;
  size_t offset;
  pami_data_function data_fn;
  void *data_cookie;
} pami_recv_t;

/* Gets either `data`, or else a `recv` to fill in. */
typedef void (*pami_dispatch_p2p_function)(pami_context_t context, void *cookie, const void *header,
    size_t header_size, const void *data, size_t data_size, pami_endpoint_t origin,
    pami_recv_t *recv);
typedef void (*pami_dispatch_ambroadcast_function)(pami_context_t context, void *cookie,
    const void *header, size_t header_size, const void *data, size_t data_size,
    pami_endpoint_t origin, pami_geometry_t geometry, pami_recv_t *recv);
typedef pami_dispatch_ambroadcast_function pami_dispatch_amscatter_function;
typedef void (*pami_dispatch_amgather_function)(pami_context_t context, void *cookie,
    const void *header, size_t header_size, size_t data_size, pami_endpoint_t origin,
    pami_geometry_t geometry, pami_recv_t *send);
typedef void (*pami_dispatch_amreduce_function)(pami_context_t context, void *cookie,
    const void *header, size_t header_size, size_t data_size, pami_endpoint_t origin,
    pami_geometry_t geometry, pami_data_function *op, pami_recv_t *send);

typedef union {
  pami_dispatch_p2p_function p2p;
  pami_dispatch_ambroadcast_function ambroadcast;
  pami_dispatch_amscatter_function amscatter;
  pami_dispatch_amgather_function amgather;
  pami_dispatch_amreduce_function amreduce;
} pami_dispatch_callback_function;

/* Origin and target both set an id. Messages that come before that are kept. */
pami_result_t PAMI_Dispatch_set(pami_context_t context, size_t dispatch,
    pami_dispatch_callback_function fn, void *cookie, pami_dispatch_hint_t options);
pami_result_t PAMI_Dispatch_query(pami_context_t context, size_t dispatch,
    pami_configuration_t configuration[], size_t num_configs);
pami_result_t PAMI_Dispatch_update(pami_context_t context, size_t dispatch,
    pami_configuration_t configuration[], size_t num_configs);

pami_result_t PAMI_Send_immediate(pami_context_t context, pami_send_immediate_t *parameters);
pami_result_t PAMI_Send(pami_context_t context, pami_send_t *parameters);
pami_result_t PAMI_Send_typed(pami_context_t context, pami_send_typed_t *parameters);

/* ---- Remote memory ---- */

/* A region serves every context of its client. Its memory may be freed once it is destroyed. */
pami_result_t PAMI_Memregion_create(pami_context_t context, void *address, size_t bytes_in,
    size_t *bytes_out, pami_memregion_t *memregion);
pami_result_t PAMI_Memregion_destroy(pami_context_t context, pami_memregion_t *memregion);

typedef struct {
  pami_endpoint_t dest;
  pami_send_hint_t hints;
  size_t bytes; /* packed, and not 0 */
  void *cookie;
  pami_event_function done_fn; /* a put's source may be reused, or a get's data is here */
} pami_rma_t;

typedef struct {
  void *local;
  void *remote;
} pami_rma_addr_t;

/* Both are handles of the origin. */
typedef struct {
  pami_type_t local;
  pami_type_t remote;
} pami_rma_typed_t;

typedef struct {
  pami_event_function rdone_fn; /* the data is in the target's memory */
} pami_rma_put_t;

typedef struct {
  pami_memregion_t *mr;
  size_t offset;
} pami_rma_mr_t;

typedef struct {
  pami_rma_mr_t local;
  pami_rma_mr_t remote;
} pami_rdma_t;

typedef struct {
  pami_rma_t rma;
  pami_rma_addr_t addr;
  pami_rma_put_t put;
} pami_put_simple_t;
pami_result_t PAMI_Put(pami_context_t context, pami_put_simple_t *parameters);

typedef struct {
  pami_rma_t rma;
  pami_rma_addr_t addr;
  pami_rma_typed_t type;
  pami_rma_put_t put;
} pami_put_typed_t;
pami_result_t PAMI_Put_typed(pami_context_t context, pami_put_typed_t *parameters);

typedef struct {
  pami_rma_t rma;
  pami_rma_addr_t addr;
} pami_get_simple_t;
pami_result_t PAMI_Get(pami_context_t context, pami_get_simple_t *parameters);

typedef struct {
  pami_rma_t rma;
  pami_rma_addr_t addr;
  pami_rma_typed_t type;
} pami_get_typed_t;
pami_result_t PAMI_Get_typed(pami_context_t context, pami_get_typed_t *parameters);

typedef struct {
  pami_rma_t rma;
  pami_rdma_t rdma;
  pami_rma_put_t put;
} pami_rput_simple_t;
pami_result_t PAMI_Rput(pami_context_t context, pami_rput_simple_t *parameters);

typedef struct {
  pami_rma_t rma;
  pami_rdma_t rdma;
  pami_rma_typed_t type;
  pami_rma_put_t put;
} pami_rput_typed_t;
pami_result_t PAMI_Rput_typed(pami_context_t context, pami_rput_typed_t *parameters);

typedef struct {
  pami_rma_t rma;
  pami_rdma_t rdma;
} pami_rget_simple_t;
pami_result_t PAMI_Rget(pami_context_t context, pami_rget_simple_t *parameters);

typedef struct {
  pami_rma_t rma;
  pami_rdma_t rdma;
  pami_rma_typed_t type;
} pami_rget_typed_t;
pami_result_t PAMI_Rget_typed(pami_context_t context, pami_rget_typed_t *parameters);

typedef enum {
  PAMI_ATOMIC_FETCH = 1, PAMI_ATOMIC_COMPARE = 2, PAMI_ATOMIC_SET = 4, PAMI_ATOMIC_FETCH_SET = 5,
  PAMI_ATOMIC_COMPARE_SET = 6, PAMI_ATOMIC_FETCH_COMPARE_SET = 7, PAMI_ATOMIC_ADD = 8,
  PAMI_ATOMIC_FETCH_ADD = 9, PAMI_ATOMIC_COMPARE_ADD = 10, PAMI_ATOMIC_FETCH_COMPARE_ADD = 11,
  PAMI_ATOMIC_OR = 12, PAMI_ATOMIC_FETCH_OR = 13, PAMI_ATOMIC_COMPARE_OR = 14,
  PAMI_ATOMIC_FETCH_COMPARE_OR = 15, PAMI_ATOMIC_AND = 16, PAMI_ATOMIC_FETCH_AND = 17,
  PAMI_ATOMIC_COMPARE_AND = 18, PAMI_ATOMIC_FETCH_COMPARE_AND = 19, PAMI_ATOMIC_XOR = 20,
  PAMI_ATOMIC_FETCH_XOR = 21, PAMI_ATOMIC_COMPARE_XOR = 22, PAMI_ATOMIC_FETCH_COMPARE_XOR = 23
} pami_atomic_t;

typedef struct {
  pami_endpoint_t dest;
  pami_send_hint_t hints;
  void *cookie;
  pami_event_function done_fn;
  void *local; /* gets the old value of a fetch */
  void *remote;
  void *value;
  void *test;
  pami_atomic_t operation;
  pami_type_t type; /* a signed or unsigned int, long or long long */
} pami_rmw_t;
pami_result_t PAMI_Rmw(pami_context_t context, pami_rmw_t *parameters);

/* ---- Fences, which cover sends, puts, gets and rmws, inside a region or not ---- */

pami_result_t PAMI_Fence_begin(pami_context_t context);
pami_result_t PAMI_Fence_end(pami_context_t context);
pami_result_t PAMI_Fence_endpoint(pami_context_t context, pami_event_function done_fn, void *cookie,
    pami_endpoint_t target);
pami_result_t PAMI_Fence_all(pami_context_t context, pami_event_function done_fn, void *cookie);

/* ---- Geometries ---- */

/* Inclusive. */
typedef struct {
  pami_task_t lo;
  pami_task_t hi;
} pami_geometry_range_t;

pami_result_t PAMI_Geometry_world(pami_client_t client, pami_geometry_t *world_geometry);
/* All tasks of a parent call, those outside the new geometry with NULL for it. */
pami_result_t PAMI_Geometry_create_taskrange(pami_client_t client, size_t context_offset,
    pami_configuration_t configuration[], size_t num_configs, pami_geometry_t *geometry,
    pami_geometry_t parent, unsigned id, pami_geometry_range_t *task_slices, size_t slice_count,
    pami_context_t context, pami_event_function fn, void *cookie);
pami_result_t PAMI_Geometry_create_tasklist(pami_client_t client, size_t context_offset,
    pami_configuration_t configuration[], size_t num_configs, pami_geometry_t *geometry,
    pami_geometry_t parent, unsigned id, pami_task_t *tasks, size_t task_count,
    pami_context_t context, pami_event_function fn, void *cookie);
/* One call in each task, however many of its endpoints are listed. */
pami_result_t PAMI_Geometry_create_endpointlist(pami_client_t client,
    pami_configuration_t configuration[], size_t num_configs, pami_geometry_t *geometry,
    unsigned id, pami_endpoint_t *endpoints, size_t endpoint_count, pami_context_t context,
    pami_event_function fn, void *cookie);
pami_result_t PAMI_Geometry_destroy(pami_client_t client, pami_geometry_t *geometry,
    pami_context_t context, pami_event_function fn, void *cookie);
pami_result_t PAMI_Geometry_query(pami_geometry_t geometry, pami_configuration_t configuration[],
    size_t num_configs);
pami_result_t PAMI_Geometry_update(pami_geometry_t geometry, pami_configuration_t configuration[],
    size_t num_configs, pami_context_t context, pami_event_function fn, void *cookie);

/* ---- Collectives, with the meanings of MPI's ---- */

/* As `sndbuf`, or as the `rcvbuf` of a scatter's root. */
#define PAMI_IN_PLACE ((char *)-1L)

typedef enum {
  PAMI_XFER_BROADCAST, PAMI_XFER_ALLREDUCE, PAMI_XFER_REDUCE, PAMI_XFER_ALLGATHER,
  PAMI_XFER_ALLGATHERV, PAMI_XFER_ALLGATHERV_INT, PAMI_XFER_SCATTER, PAMI_XFER_SCATTERV,
  PAMI_XFER_SCATTERV_INT, PAMI_XFER_GATHER, PAMI_XFER_GATHERV, PAMI_XFER_GATHERV_INT,
  PAMI_XFER_BARRIER, PAMI_XFER_ALLTOALL, PAMI_XFER_ALLTOALLV, PAMI_XFER_ALLTOALLV_INT,
  PAMI_XFER_SCAN, PAMI_XFER_REDUCE_SCATTER, PAMI_XFER_AMBROADCAST, PAMI_XFER_AMSCATTER,
  PAMI_XFER_AMGATHER, PAMI_XFER_AMREDUCE, PAMI_XFER_COUNT, PAMI_XFER_TYPE_EXT = 1000
} pami_xfer_type_t;

typedef struct {
  unsigned multicontext : 2;
  unsigned reserved0 : 20;
} pami_collective_hint_t;

/* Counts are repetitions of a type, displacements are in extents, and a root is an endpoint. */
typedef struct {
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
  pami_data_function op;
  void *data_cookie;
  int commutative;
} pami_allreduce_t;

typedef struct {
  pami_endpoint_t root;
  char *buf;
  pami_type_t type;
  size_t typecount;
} pami_broadcast_t;

typedef struct {
  pami_endpoint_t root;
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
  pami_data_function op;
  void *data_cookie;
  int commutative;
} pami_reduce_t;

typedef struct {
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
  pami_data_function op;
  void *data_cookie;
  int exclusive;
} pami_scan_t;

typedef struct {
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t *rcounts;
  pami_data_function op;
  void *data_cookie;
  int commutative;
} pami_reduce_scatter_t;

typedef struct {
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
} pami_allgather_t;

typedef struct {
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
} pami_alltoall_t;

typedef struct {
  pami_endpoint_t root;
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
} pami_gather_t;

typedef struct {
  pami_endpoint_t root;
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
} pami_scatter_t;

typedef struct {
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t *rtypecounts;
  size_t *rdispls;
} pami_allgatherv_t;

typedef struct {
  char *sndbuf;
  pami_type_t stype;
  int stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  int *rtypecounts;
  int *rdispls;
} pami_allgatherv_int_t;

typedef struct {
  pami_endpoint_t root;
  char *sndbuf;
  pami_type_t stype;
  size_t stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  size_t *rtypecounts;
  size_t *rdispls;
} pami_gatherv_t;

typedef struct {
  pami_endpoint_t root;
  char *sndbuf;
  pami_type_t stype;
  int stypecount;
  char *rcvbuf;
  pami_type_t rtype;
  int *rtypecounts;
  int *rdispls;
} pami_gatherv_int_t;

typedef struct {
  pami_endpoint_t root;
  char *sndbuf;
  pami_type_t stype;
  size_t *stypecounts;
  size_t *sdispls;
  char *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
} pami_scatterv_t;

typedef struct {
  pami_endpoint_t root;
  char *sndbuf;
  pami_type_t stype;
  int *stypecounts;
  int *sdispls;
  char *rcvbuf;
  pami_type_t rtype;
  int rtypecount;
} pami_scatterv_int_t;

typedef struct {
  char *sndbuf;
  pami_type_t stype;
  size_t *stypecounts;
  size_t *sdispls;
  char *rcvbuf;
  pami_type_t rtype;
  size_t *rtypecounts;
  size_t *rdispls;
} pami_alltoallv_t;

typedef struct {
  char *sndbuf;
  pami_type_t stype;
  int *stypecounts;
  int *sdispls;
  char *rcvbuf;
  pami_type_t rtype;
  int *rtypecounts;
  int *rdispls;
} pami_alltoallv_int_t;

typedef struct {
  size_t dispatch;
  void *user_header;
  size_t headerlen;
  void *sndbuf;
  pami_type_t stype;
  size_t stypecount;
} pami_ambroadcast_t;

typedef struct {
  size_t dispatch;
  void *headers;
  size_t headerlen;
  void *sndbuf;
  pami_type_t stype;
  size_t stypecount;
} pami_amscatter_t;

typedef struct {
  size_t dispatch;
  void *headers;
  size_t headerlen;
  void *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
} pami_amgather_t;

typedef struct {
  size_t dispatch;
  void *user_header;
  size_t headerlen;
  void *rcvbuf;
  pami_type_t rtype;
  size_t rtypecount;
  void *data_cookie;
  int commutative;
} pami_amreduce_t;

#ifdef __GNUC__
__extension__
#endif
typedef struct {
} pami_barrier_t;

typedef union {
  pami_allreduce_t xfer_allreduce;
  pami_broadcast_t xfer_broadcast;
  pami_reduce_t xfer_reduce;
  pami_scan_t xfer_scan;
  pami_reduce_scatter_t xfer_reduce_scatter;
  pami_allgather_t xfer_allgather;
  pami_alltoall_t xfer_alltoall;
  pami_gather_t xfer_gather;
  pami_scatter_t xfer_scatter;
  pami_allgatherv_t xfer_allgatherv;
  pami_allgatherv_int_t xfer_allgatherv_int;
  pami_gatherv_t xfer_gatherv;
  pami_gatherv_int_t xfer_gatherv_int;
  pami_scatterv_t xfer_scatterv;
  pami_scatterv_int_t xfer_scatterv_int;
  pami_alltoallv_t xfer_alltoallv;
  pami_alltoallv_int_t xfer_alltoallv_int;
  pami_ambroadcast_t xfer_ambroadcast;
  pami_amscatter_t xfer_amscatter;
  pami_amgather_t xfer_amgather;
  pami_amreduce_t xfer_amreduce;
  pami_barrier_t xfer_barrier;
} pami_collective_t;

typedef struct pami_xfer_t {
  pami_event_function cb_done;
  void *cookie;
  pami_algorithm_t algorithm; /* names both the geometry and the operation */
  pami_collective_hint_t options;
  pami_collective_t cmd;
} pami_xfer_t;
typedef struct pami_xfer_t *pami_xfer_p, *pami_xfer_p_t;

typedef union {
  unsigned bitmask;
  struct {
    unsigned unspecified : 1;
    unsigned range : 1;
    unsigned align_send_buffer : 1;
    unsigned align_recv_buffer : 1;
    unsigned datatype_op : 1;
    unsigned contiguous_send : 1;
    unsigned contiguous_recv : 1;
    unsigned continuous_send : 1;
    unsigned continuous_recv : 1;
    unsigned nonlocal : 1;
  } check;
} metadata_result_t;

typedef metadata_result_t (*pami_metadata_function)(struct pami_xfer_t *xfer);

typedef struct {
  char *name;
  unsigned version;
  pami_metadata_function check_fn;
  size_t range_lo;
  size_t range_hi;
  unsigned send_min_align;
  unsigned recv_min_align;
  union {
    unsigned bitmask_correct;
    struct {
      unsigned checkrequired : 1;
      unsigned nonlocal : 1;
      unsigned rangeminmax : 1;
      unsigned sendminalign : 1;
      unsigned recvminalign : 1;
      unsigned alldtop : 1;
      unsigned contigsflags : 1;
      unsigned contigrflags : 1;
      unsigned continsflags : 1;
      unsigned continrflags : 1;
      unsigned blocking : 1;
      unsigned inplace : 1;
      unsigned asyncflowctl : 1;
      unsigned oneatatime : 1;
      unsigned global_order : 4;
    } values;
  } check_correct;
  union {
    unsigned bitmask_perf;
    struct {
      unsigned hw_accel : 1;
    } values;
  } check_perf;
  size_t range_lo_perf;
  size_t range_hi_perf;
  unsigned min_align_perf;
} pami_metadata_t;

/* Each operation has one algorithm, which is always usable. The four active-message ones have none.
 * */
pami_result_t PAMI_Geometry_algorithms_num(pami_geometry_t geometry, pami_xfer_type_t coll_type,
    size_t *lists_lengths);
pami_result_t PAMI_Geometry_algorithms_query(pami_geometry_t geometry, pami_xfer_type_t coll_type,
    pami_algorithm_t *algs0, pami_metadata_t *mdata0, size_t num0, pami_algorithm_t *algs1,
    pami_metadata_t *mdata1, size_t num1);
/* Each member endpoint calls it on its own context, in one order. */
pami_result_t PAMI_Collective(pami_context_t context, pami_xfer_t *cmd);
/* Answers PAMI_UNIMPL. */
pami_result_t PAMI_AMCollective_dispatch_set(pami_context_t context, pami_algorithm_t algorithm,
    size_t dispatch, pami_dispatch_callback_function fn, void *cookie,
    pami_collective_hint_t options);

#ifdef __cplusplus
}
#endif

#endif
