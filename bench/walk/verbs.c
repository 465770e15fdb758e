/*
 * The carrier for verbs, classic or ibv_wr. Every request is signalled.
 *
 * RC QPs are connected by rdma_cm, which serves on every link. A UC or UD QP borrows its path from
 * one of those. A UC WRITE has an immediate, so that those which arrive can be counted.
 */
#include <rdma/rdma_cma.h>

#include "walk.h"

#define BATCH 32
#define QKEY 1
#define GRH_SIZE 40
#define ACCESS                                                                       \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

static _Thread_local struct ibv_pd *pd;
static _Thread_local struct ibv_cq *cq;
static _Thread_local struct ibv_srq *srq;
static _Thread_local struct ibv_mr *mr;
static _Thread_local struct ibv_ah *ah;
static _Thread_local struct ibv_qp **qps;
static _Thread_local size_t next_qp;
static _Thread_local uint64_t receives_posted;
static _Thread_local enum ibv_wr_opcode opcode;

static _Thread_local struct {
	uint64_t address;
	uint32_t rkey, qpn;
} remote;

static uint32_t receives_per_qp(void)
{
	return ADV_MAX(RECEIVES / plan.qps, 4);
}

static void post_receive(size_t qp)
{
	struct ibv_sge sge = { (uintptr_t)end.buffer + offset_of(receives_posted++),
			       plan.largest + GRH_SIZE, mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = qp, .sg_list = &sge, .num_sge = 1 }, *bad;

	errno = srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qps[qp], &wr, &bad);
	REQUIRE(!errno);
}

static void open_device(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = plan.events ? ibv_create_comp_channel(context) : NULL;
	struct ibv_srq_init_attr shared = { .attr = { plan.qps * receives_per_qp(), 1 } };

	REQUIRE(pd = ibv_alloc_pd(context));
	REQUIRE(mr = ibv_reg_mr(pd, end.buffer, end.buffer_size, ACCESS));
	REQUIRE(cq = ibv_create_cq(context, (int)shared.attr.max_wr + MOST_DEPTH, NULL, channel,
				   0));
	if (plan.srq)
		REQUIRE(srq = ibv_create_srq(pd, &shared));
}

static struct ibv_qp_init_attr_ex qp_attributes(enum ibv_qp_type type)
{
	const uint64_t one_sided = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
				   IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

	return (struct ibv_qp_init_attr_ex){
		.send_cq = cq,
		.recv_cq = cq,
		.srq = srq,
		.cap = { MOST_DEPTH, receives_per_qp(), 1, 1, plan.is_inline ? plan.largest : 0 },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (plan.wr ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | (type == IBV_QPT_RC ? one_sided : 0),
	};
}

static struct ibv_qp *connect_rc(struct rdma_cm_id *listener, struct sockaddr_in *address)
{
	struct rdma_conn_param terms = { .responder_resources = RDMA_MAX_RESP_RES,
					 .initiator_depth = RDMA_MAX_INIT_DEPTH,
					 .retry_count = 7,
					 .rnr_retry_count = 7 };
	struct rdma_cm_id *id;

	if (listener)
		REQUIRE(rdma_get_request(listener, &id) == 0);
	else
		REQUIRE(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) &&
			!rdma_resolve_addr(id, NULL, (struct sockaddr *)address, 2000) &&
			!rdma_resolve_route(id, 2000));
	if (!pd)
		open_device(id->verbs);

	struct ibv_qp_init_attr_ex attributes = qp_attributes(IBV_QPT_RC);

	REQUIRE(rdma_create_qp_ex(id, &attributes) == 0);
	REQUIRE((listener ? rdma_accept(id, &terms) : rdma_connect(id, &terms)) == 0);
	return id->qp;
}

static void move_to(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	REQUIRE(!(errno = ibv_modify_qp(qp, attr, IBV_QP_STATE | mask)));
}

static struct ibv_qp *connect_unreliable(struct ibv_qp *rc)
{
	struct ibv_qp_init_attr_ex attributes = qp_attributes(plan.ud ? IBV_QPT_UD : IBV_QPT_UC);
	struct ibv_qp *qp = ibv_create_qp_ex(rc->context, &attributes);
	struct ibv_qp_attr attr;

	REQUIRE(qp && !ibv_query_qp(rc, &attr, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_PORT,
				    &(struct ibv_qp_init_attr){ 0 }));
	remote.qpn = qp->qp_num;
	exchange(&remote.qpn, sizeof(remote.qpn));
	attr.dest_qp_num = remote.qpn;
	attr.qkey = QKEY;
	attr.rq_psn = attr.sq_psn = 0;
	attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	move_to(qp, &attr, IBV_QPS_INIT,
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | (plan.ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
	move_to(qp, &attr, IBV_QPS_RTR,
		plan.ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN);
	move_to(qp, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	if (plan.ud)
		REQUIRE(ah = ibv_create_ah(pd, &attr.ah_attr));
	return qp;
}

static struct ibv_qp *take_next_qp(void)
{
	struct ibv_qp *qp = qps[next_qp];

	if (++next_qp == plan.qps)
		next_qp = 0;
	return qp;
}

static void read_behind_writes(void)
{
	struct ibv_sge sge = { (uintptr_t)end.buffer, 1, mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_RDMA_READ,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.rdma = { remote.address, remote.rkey } },
			   *bad;

	REQUIRE(!(errno = ibv_post_send(take_next_qp(), &wr, &bad)));
}

void carrier_connect(void)
{
	const enum ibv_wr_opcode opcodes[] = {
		[SEND] = IBV_WR_SEND,
		[WRITE] = plan.uc ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE,
		[READ] = IBV_WR_RDMA_READ,
		[ATOMIC] = IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	struct sockaddr_in address = meet_at(0);
	struct rdma_cm_id *listener = NULL;

	REQUIRE(plan.operation <= ATOMIC);
	opcode = opcodes[plan.operation];
	if (end.is_server)
		REQUIRE(!rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP) &&
			!rdma_bind_addr(listener, (struct sockaddr *)&address) &&
			!rdma_listen(listener, 1));
	address = meet_at(listener ? be16toh(rdma_get_src_port(listener)) : 0);
	qps = map_pages(plan.qps * sizeof(struct ibv_qp *));
	for (size_t i = 0; i < plan.qps; i++) {
		qps[i] = connect_rc(listener, &address);
		if (plan.uc || plan.ud)
			qps[i] = connect_unreliable(qps[i]);
		for (uint32_t n = receives_per_qp(); n; n--)
			post_receive(i);
	}

	uint32_t qpn = remote.qpn;

	remote.address = (uintptr_t)end.buffer;
	remote.rkey = mr->rkey;
	exchange(&remote, sizeof(remote));
	remote.qpn = qpn;
	if (plan.operation == WRITE && pd->context->device->transport_type == IBV_TRANSPORT_IWARP)
		end.read_behind_writes = read_behind_writes;
}

static int post_classic(struct ibv_qp *qp, struct ibv_sge *sge, uint64_t target)
{
	static _Thread_local struct ibv_send_wr wr = { .num_sge = 1 };
	struct ibv_send_wr *bad;

	wr.opcode = opcode;
	wr.send_flags = IBV_SEND_SIGNALED | (plan.is_inline ? IBV_SEND_INLINE : 0);
	wr.sg_list = sge;
	if (plan.ud)
		wr.wr.ud = (typeof(wr.wr.ud)){ ah, remote.qpn, QKEY };
	else if (plan.operation == ATOMIC)
		wr.wr.atomic = (typeof(wr.wr.atomic)){ target, 1, 0, remote.rkey };
	else
		wr.wr.rdma = (typeof(wr.wr.rdma)){ target, remote.rkey };
	return ibv_post_send(qp, &wr, &bad);
}

static int post_extended(struct ibv_qp_ex *qp, void *source, size_t size, uint64_t target)
{
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (plan.operation == SEND)
		ibv_wr_send(qp);
	else if (plan.operation == WRITE)
		ibv_wr_rdma_write(qp, remote.rkey, target);
	else if (plan.operation == READ)
		ibv_wr_rdma_read(qp, remote.rkey, target);
	else
		ibv_wr_atomic_fetch_add(qp, remote.rkey, target, 1);
	if (plan.ud)
		ibv_wr_set_ud_addr(qp, ah, remote.qpn, QKEY);
	if (plan.is_inline)
		ibv_wr_set_inline_data(qp, source, size);
	else
		ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)source, size);
	return ibv_wr_complete(qp);
}

void carrier_post(uint64_t nth, size_t size)
{
	char *source = source_of(nth);
	struct ibv_sge sge = { (uintptr_t)source, size, mr->lkey };
	uint64_t target = remote.address + offset_of(nth);
	struct ibv_qp *qp = take_next_qp();
	int error = plan.wr ? post_extended((struct ibv_qp_ex *)qp, source, size, target)
			    : post_classic(qp, &sge, target);

	if (error)
		errx(EXIT_FAILURE, "posting %zu bytes: errno %d", size, error);
}

static bool poll_cq(void)
{
	struct ibv_wc wc[BATCH];
	int count = ibv_poll_cq(cq, BATCH, wc);

	REQUIRE(count >= 0);
	for (int i = 0; i < count; i++) {
		if (wc[i].status)
			errx(EXIT_FAILURE, "%s", ibv_wc_status_str(wc[i].status));
		if (wc[i].opcode & IBV_WC_RECV) {
			end.received++;
			post_receive(wc[i].wr_id);
		} else {
			end.completed++;
		}
	}
	return count > 0;
}

void carrier_progress(bool sleep)
{
	static _Thread_local bool armed;
	void *context;

	while (!poll_cq() && sleep) {
		if (armed) {
			REQUIRE(ibv_get_cq_event(cq->channel, &cq, &context) == 0);
			ibv_ack_cq_events(cq, 1);
		} else {
			REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
		}
		armed = !armed;
	}
}
