/* The device under test, and verbs objects that are destroyed, newest first, when the test ends. */
#pragma once

#include <infiniband/verbs.h>

#include "support/test.h"

#define PORT 1

/* Opened or allocated at the first call. */
struct ibv_context *context(void);
struct ibv_pd *default_pd(void);

struct ibv_context *open_device(void);
struct ibv_device_attr device_attr(void);
struct ibv_port_attr port_attr(void);
uint8_t gid_index(void);

enum object_kind {
	OBJECT_AH,
	OBJECT_CHANNEL,
	OBJECT_CONTEXT,
	OBJECT_CQ,
	OBJECT_MEMORY,
	OBJECT_MR,
	OBJECT_MW,
	OBJECT_PD,
	OBJECT_QP,
	OBJECT_SRQ,
	OBJECT_TD,
	OBJECT_XRCD,
};

/* Evaluates to the object that @call makes, which must not be NULL. */
/* clang-format off */
#define own(call)                                                              \
	((__typeof__(call))own_object(call, #call, _Generic((call),            \
		struct ibv_ah *: OBJECT_AH,                                    \
		struct ibv_comp_channel *: OBJECT_CHANNEL,                     \
		struct ibv_context *: OBJECT_CONTEXT,                          \
		struct ibv_cq *: OBJECT_CQ,                                    \
		struct ibv_cq_ex *: OBJECT_CQ,                                 \
		struct ibv_mr *: OBJECT_MR,                                    \
		struct ibv_mw *: OBJECT_MW,                                    \
		struct ibv_pd *: OBJECT_PD,                                    \
		struct ibv_qp *: OBJECT_QP,                                    \
		struct ibv_srq *: OBJECT_SRQ,                                  \
		struct ibv_td *: OBJECT_TD,                                    \
		struct ibv_xrcd *: OBJECT_XRCD)))
/* clang-format on */

__attribute__((returns_nonnull)) void *own_object(void *object, const char *call,
						  enum object_kind kind);

/* Zeroed memory that lasts until the test ends. */
__attribute__((returns_nonnull)) void *allocate(size_t count, size_t size);

/* Destroy an owned object early. */
int try_destroy(void *object);
void destroy(void *object);

/* Destroys every owned object, the context included. The next context() opens a new one. */
void destroy_everything(void);

struct ibv_cq *make_cq(int entries);
struct ibv_srq *make_srq(uint32_t wrs, uint32_t sges);

/* Takes the next asynchronous event, which must be @type on @object, and acknowledges it. */
void expect_event(enum ibv_event_type type, const void *object);
void expect_no_event(void);

bool is_readable(int fd);
void make_nonblocking(int fd);
