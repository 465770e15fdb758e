/* The checks come in the order of IBA 9.7.4 and figure 97; their consequences are those of 9.9.3.
 */
#include "device/responder.h"

#include "device/multicast.h"
#include "explain/explain.h"

static bool refuse(struct adv_refusal *refusal, enum adv_reason reason, uint32_t value)
{
	*refusal = (struct adv_refusal){ .reason = reason, .value = value };
	return false;
}

static bool gate_hears(const struct adv_gate *gate, struct adv_origin origin,
		       const struct adv_request *request, struct adv_refusal *refusal)
{
	enum ibv_qp_type partner = origin.type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : origin.type;

	if (adv_unlikely(gate->type != partner))
		return refuse(refusal, ADV_WRONG_TYPE, gate->type);
	if (adv_unlikely(gate->state < IBV_QPS_RTR || gate->state >= IBV_QPS_ERR))
		return refuse(refusal, ADV_NOT_READY, gate->state);
	if (adv_unlikely(gate->peer != origin.qpn))
		return refuse(refusal, ADV_OTHER_PEER, gate->peer);
	/* UC takes up the sequence again at each new message. */
	if (adv_unlikely(gate->psn != request->psn) && gate->type != IBV_QPT_UC)
		return refuse(refusal, ADV_WRONG_PSN, gate->psn);
	return true;
}

bool adv_gate_admits(const struct adv_gate *gate, struct adv_origin origin,
		     const struct adv_request *request, struct adv_refusal *refusal)
{
	const struct adv_opcode *opcode = adv_request_opcode(request);

	if (!gate_hears(gate, origin, request, refusal))
		return false;
	if (adv_unlikely(!(opcode->qp_types & 1U << origin.type % 16) ||
			 (opcode->traits & ADV_IS_LOCAL)))
		return refuse(refusal, ADV_BAD_OPCODE, 0);
	if (adv_unlikely(opcode->remote_access & ~gate->access))
		return refuse(refusal, ADV_QP_ACCESS, gate->access);
	if (adv_unlikely(gate->mtu != request->mtu) &&
	    request->length > 1U << adv_mtu_shift(ADV_MIN(gate->mtu, request->mtu) % 8))
		return refuse(refusal, ADV_MTU_MISMATCH, gate->mtu);
	if (adv_likely(!(opcode->traits & (ADV_FETCHES | ADV_IS_ATOMIC))))
		return true;
	if ((opcode->traits & ADV_FETCHES) && request->in_flight > gate->read_depth)
		return refuse(refusal, ADV_READ_DEPTH, gate->read_depth);
	if ((opcode->traits & ADV_IS_FLUSH) && (request->length || !adv_request_access(request)))
		return refuse(refusal, ADV_BAD_OPCODE, 0);
	if ((opcode->traits & ADV_IS_ATOMIC) && request->length != ADV_ATOMIC_SIZE)
		return refuse(refusal, ADV_BAD_OPCODE, 0);
	if ((opcode->traits & ADV_IS_ATOMIC) && request->remote_addr % ADV_ATOMIC_SIZE)
		return refuse(refusal, ADV_MISALIGNED, 0);
	return true;
}

/* An XRC QP has no receive side of its own: each request names an SRQ, with its PD and CQ. */
static struct adv_srq *srq_of(const struct adv_qp *qp)
{
	if (adv_likely(qp->type != IBV_QPT_XRC_RECV))
		return qp->srq;

	struct adv_srq *srq = adv_srq_find(qp->incoming.srqn);

	return srq && srq->xrcd->id == qp->xrc_domain ? srq : NULL;
}

static bool claim_recv(struct adv_qp *qp)
{
	struct adv_incoming *incoming = &qp->incoming;
	struct adv_srq *srq = srq_of(qp);
	struct adv_recv_queue *queue = srq ? &srq->queue : &qp->rq;

	if (adv_unlikely(incoming->holds_recv))
		return true;

	const struct adv_recv_wqe *wqe = adv_recv_queue_take(queue);

	if (adv_unlikely(!wqe))
		return false;
	incoming->holds_recv = true;
	incoming->wr_id = wqe->wr_id;
	incoming->capacity = wqe->length;
	incoming->recv_count = wqe->num_sge;
	incoming->recv_pd = queue->pd;
	adv_sge_copy(incoming->recv, wqe->sge, wqe->num_sge);
	if (srq)
		adv_srq_check_limit(srq);
	return true;
}

static struct adv_sgl recv_sgl(const struct adv_qp *qp)
{
	const struct adv_incoming *incoming = &qp->incoming;

	return (struct adv_sgl){ incoming->recv,
				 incoming->recv_count,
				 { incoming->recv_pd, qp->number, IBV_ACCESS_LOCAL_WRITE } };
}

/* Completes the claimed receive; the caller has set what depends on the message. */
static void complete_recv(struct adv_qp *qp, struct adv_cqe entry, bool solicited)
{
	struct adv_cq *cq = qp->recv_cq;

	qp->incoming.holds_recv = false;
	entry.qp = qp;
	if (adv_unlikely(!cq)) {
		const struct adv_srq *srq = srq_of(qp);

		if (!srq)
			return;
		cq = srq->cq;
		entry.qp = NULL;
	}
	entry.wr_id = qp->incoming.wr_id;
	entry.qp_num = qp->number;
	*adv_cq_reserve(cq) = entry;
	adv_cq_commit(cq, solicited);
}

static void fail_recv(struct adv_qp *qp, enum ibv_wc_status status)
{
	complete_recv(qp, (struct adv_cqe){ .status = status, .opcode = IBV_WC_RECV }, false);
}

static struct adv_cqe received(const struct adv_request *request, uint32_t from_qpn)
{
	const struct adv_opcode *opcode = adv_request_opcode(request);
	uint8_t flags = ((opcode->traits & ADV_HAS_IMM) ? IBV_WC_WITH_IMM : 0) |
			((opcode->traits & ADV_INVALIDATES) ? IBV_WC_WITH_INV : 0);

	return (struct adv_cqe){ .opcode = opcode->remote_access ? IBV_WC_RECV_RDMA_WITH_IMM
								 : IBV_WC_RECV,
				 .byte_len = request->length,
				 .imm = flags ? request->imm : 0,
				 .src_qp = from_qpn,
				 .flags = flags };
}

static void explain_recv_key(const struct adv_qp *qp, const struct adv_key_failure *failure)
{
	adv_explain(failure->fault == ADV_FAULT_MEMORY ? ADV_WHY_MEMORY_FAULT : ADV_WHY_LKEY,
		    "a receive on QP %#x: %s", qp->number, ADV_KEY_FAILURE_TEXT(failure));
}

static enum ibv_event_type event_for(const struct adv_refusal *refusal)
{
	enum ibv_wc_status status = adv_refusal_status(refusal);

	if (status == IBV_WC_REM_OP_ERR)
		return IBV_EVENT_QP_FATAL;
	return status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR;
}

/* Acts on a refusal. The requester's retries deal with all but the last group of reasons. */
static ADV_COLD bool reject(struct adv_qp *qp, const struct adv_request *request,
			    const struct adv_refusal *refusal)
{
	enum adv_reason reason = refusal->reason;
	bool in_recv = reason == ADV_RECV_TOO_SMALL || reason == ADV_BAD_RECV_KEY;

	if (reason < ADV_BAD_OPCODE)
		return false;
	qp->incoming.active = false;
	if (reason != ADV_BAD_RECV_KEY)
		adv_refusal_explain(refusal, request, qp->attr.dest_qp_num, qp->number);
	if (in_recv)
		fail_recv(qp,
			  reason == ADV_RECV_TOO_SMALL ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
	else if (qp->type == IBV_QPT_UC)
		return false; /* The message is dropped, and the QP goes on. */
	else
		adv_qp_raise(qp, event_for(refusal));
	adv_qp_fail(qp);
	return false;
}

static ADV_COLD bool reject_key(struct adv_qp *qp, const struct adv_request *request,
				const struct adv_key_failure *failure, struct adv_refusal *refusal)
{
	if (failure->access & ADV_REMOTE_ACCESS) {
		*refusal = (struct adv_refusal){ ADV_BAD_RKEY, failure->fault, failure->iova,
						 failure->length };
	} else {
		explain_recv_key(qp, failure);
		refuse(refusal, ADV_BAD_RECV_KEY, failure->fault);
	}
	return reject(qp, request, refusal);
}

static bool reject_for(struct adv_qp *qp, const struct adv_request *request, enum adv_reason reason,
		       uint32_t value, struct adv_refusal *refusal)
{
	refuse(refusal, reason, value);
	return reject(qp, request, refusal);
}

static bool begin_rdma(struct adv_qp *qp, const struct adv_request *request, uint32_t pd,
		       struct adv_refusal *refusal)
{
	const struct adv_opcode *opcode = adv_request_opcode(request);
	struct adv_incoming *incoming = &qp->incoming;
	struct adv_key_failure failure;

	incoming->target = adv_request_target(request);
	incoming->sgl = (struct adv_sgl){ &incoming->target,
					  1,
					  { pd, qp->number, adv_request_access(request) } };
	/* With no bytes, the key is not looked at (IBA C9-88). */
	if (request->length && !adv_sge_grant(&incoming->sgl.who, &incoming->target, &failure))
		return reject_key(qp, request, &failure, refusal);
	if ((opcode->traits & ADV_TAKES_RECV) && !claim_recv(qp))
		return refuse(refusal, ADV_NO_RECEIVE, qp->attr.min_rnr_timer);
	return true;
}

static enum adv_fault check_invalidate(const struct adv_qp *qp, const struct adv_request *request)
{
	uint32_t pd = qp->type == IBV_QPT_XRC_RECV ? qp->incoming.recv_pd : qp->pd;

	return adv_mw_check_invalidate(request->imm,
				       &(struct adv_accessor){ pd, qp->number, ADV_REMOTE_ACCESS });
}

static bool begin_send(struct adv_qp *qp, const struct adv_request *request,
		       struct adv_refusal *refusal)
{
	struct adv_incoming *incoming = &qp->incoming;
	struct adv_key_failure failure;

	if (!claim_recv(qp))
		return refuse(refusal, ADV_NO_RECEIVE, qp->attr.min_rnr_timer);
	if (adv_unlikely(request->length > incoming->capacity))
		return reject_for(qp, request, ADV_RECV_TOO_SMALL, incoming->capacity, refusal);
	incoming->sgl = recv_sgl(qp);
	/* A short message into one SGE is checked as it is copied, before anything is changed. */
	if ((incoming->recv_count > 1 || request->length > ADV_KIB) &&
	    !adv_sgl_check(incoming->sgl, request->length, &failure))
		return reject_key(qp, request, &failure, refusal);
	if (adv_unlikely(adv_request_has(request, ADV_INVALIDATES)) &&
	    check_invalidate(qp, request))
		return reject_for(qp, request, ADV_BAD_INVALIDATE, check_invalidate(qp, request),
				  refusal);
	return true;
}

static ADV_COLD void establish(struct adv_qp *qp)
{
	qp->established = true;
	adv_qp_publish(qp);
	adv_qp_raise(qp, IBV_EVENT_COMM_EST);
}

bool adv_responder_begin(struct adv_qp *qp, struct adv_origin origin,
			 const struct adv_request *request, struct adv_refusal *refusal)
{
	if (adv_unlikely(!qp))
		return refuse(refusal, ADV_NO_SUCH_QP, 0);

	struct adv_gate gate = adv_gate_of(qp);
	struct adv_incoming *incoming = &qp->incoming;
	uint32_t pd = qp->pd;

	if (adv_unlikely(!adv_gate_admits(&gate, origin, request, refusal)))
		return reject(qp, request, refusal);
	if (adv_unlikely(!qp->established))
		establish(qp);
	if (adv_unlikely(qp->type == IBV_QPT_XRC_RECV)) {
		incoming->srqn = request->srqn;

		const struct adv_srq *srq = srq_of(qp);

		if (!srq)
			return reject_for(qp, request, ADV_NO_SUCH_SRQ, 0, refusal);
		pd = srq->queue.pd;
	}
	incoming->psn = request->psn;
	incoming->opcode = request->opcode;
	incoming->active = adv_request_access(request) ? begin_rdma(qp, request, pd, refusal)
						       : begin_send(qp, request, refusal);
	return incoming->active;
}

bool adv_responder_is_in(const struct adv_qp *qp, struct adv_origin origin,
			 const struct adv_request *request)
{
	return qp && qp->incoming.active && qp->attr.dest_qp_num == origin.qpn &&
	       qp->incoming.psn == request->psn && qp->incoming.opcode == request->opcode;
}

bool adv_responder_copy(struct adv_qp *qp, const struct adv_request *request,
			enum adv_direction direction, uint32_t offset, void *buffer, uint32_t size,
			struct adv_refusal *refusal)
{
	struct adv_key_failure failure;

	if (adv_likely(adv_sgl_copy(&qp->incoming.sgl, direction, offset, buffer, size, &failure)))
		return true;
	return reject_key(qp, request, &failure, refusal);
}

static struct adv_atomic atomic_of(const struct adv_request *request, struct adv_operands operands)
{
	if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		return (struct adv_atomic){ ADV_COMPARE_SWAP, operands.compare_add, operands.swap };
	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		return (struct adv_atomic){ ADV_FETCH_ADD, .value = operands.compare_add };
	return (struct adv_atomic){ ADV_STORE, .value = operands.swap };
}

bool adv_responder_atomic(struct adv_qp *qp, const struct adv_request *request,
			  struct adv_operands operands, uint64_t *old, struct adv_refusal *refusal)
{
	const struct adv_incoming *incoming = &qp->incoming;
	struct adv_key_failure failure;
	const struct adv_grant *grant =
		adv_sge_grant(&incoming->sgl.who, &incoming->target, &failure);

	if (!grant)
		return reject_key(qp, request, &failure, refusal);

	uint64_t address = adv_grant_address(grant, incoming->target.addr);
	struct adv_atomic atomic = atomic_of(request, operands);

	if (address % ADV_ATOMIC_SIZE)
		return reject_for(qp, request, ADV_MISALIGNED, 0, refusal);
	if (adv_memory_kinds[grant->kind]->atomic(adv_pointer(address), &atomic, old))
		return true;
	adv_key_failed(&failure, ADV_FAULT_MEMORY, incoming->sgl.who, incoming->target);
	return reject_key(qp, request, &failure, refusal);
}

/* The grant of a FLUSH, or NULL. A whole region is named by its key alone. */
static const struct adv_grant *flush_grant(const struct adv_incoming *incoming, bool whole,
					   struct adv_key_failure *failure)
{
	const struct adv_key *key = adv_key_find(incoming->target.lkey);
	struct ibv_sge target = incoming->target;

	if (!whole || !key)
		return adv_sge_grant(&incoming->sgl.who, &target, failure);
	target.addr = key->grant.iova;
	if (!adv_sge_grant(&incoming->sgl.who, &target, failure))
		return NULL;
	if (!key->grant.owner_only ||
	    !adv_remap_has_hole(key->mr, key->grant.address, key->grant.length))
		return &key->grant;
	adv_key_failed(failure, ADV_FAULT_UNMAPPED, incoming->sgl.who, target);
	return NULL;
}

/* The key is checked at each call: memory that was unmapped meanwhile may have missed its flush. */
bool adv_responder_persist(struct adv_qp *qp, const struct adv_request *request,
			   struct adv_flush *flush, struct adv_refusal *refusal)
{
	bool whole = request->flush_flags & ADV_FLUSH_WHOLE_REGION;
	struct adv_key_failure failure;
	const struct adv_grant *grant = flush_grant(&qp->incoming, whole, &failure);

	if (!grant)
		return reject_key(qp, request, &failure, refusal);

	uint64_t address = whole ? grant->address : adv_grant_address(grant, request->remote_addr);
	uint64_t length = whole ? grant->length : request->flush_length;

	/* Earlier requests have all been placed, so they are visible already. */
	if (!length || !(request->flush_flags & ADV_FLUSH_PERSISTENT) ||
	    !adv_memory_kinds[grant->kind]->flush)
		return true;
	if (flush->state == ADV_FLUSH_IDLE)
		adv_flush_start(flush, grant->kind, address, length);
	if (flush->state != ADV_FLUSH_DONE)
		return true;
	adv_flush_forget(flush);
	return !flush->error ||
	       reject_for(qp, request, ADV_FLUSH_FAILED, (uint32_t)-flush->error, refusal);
}

static void advance_psn(struct adv_qp *qp, const struct adv_request *request)
{
	qp->attr.rq_psn =
		(request->psn + adv_request_packets(request, qp->attr.path_mtu)) & ADV_PSN_MASK;
}

static ADV_INLINE bool place_whole(uint32_t pd, const struct adv_qp *qp, uint32_t access,
				   struct ibv_sge place, void *payload)
{
	const struct adv_grant *grant =
		adv_sge_plain_grant(&(struct adv_accessor){ pd, qp->number, access }, &place);

	return grant &&
	       adv_memory_write(ADV_MEMORY_PLAIN, adv_pointer(adv_grant_address(grant, place.addr)),
				payload, place.length);
}

bool adv_responder_try_whole(struct adv_qp *qp, struct adv_origin origin,
			     const struct adv_request *request, void *payload)
{
	struct adv_gate gate = adv_gate_of(qp);
	struct adv_refusal refusal;

	if (adv_unlikely(origin.type != IBV_QPT_RC || !qp->established || qp->incoming.active ||
			 qp->incoming.holds_recv ||
			 !adv_gate_admits(&gate, origin, request, &refusal)))
		return false;
	if (request->opcode == IBV_WR_RDMA_WRITE) {
		struct ibv_sge target = { request->remote_addr, request->length, request->rkey };

		if (adv_unlikely(
			    !place_whole(qp->pd, qp, IBV_ACCESS_REMOTE_WRITE, target, payload)))
			return false;
		advance_psn(qp, request);
		return true;
	}

	struct adv_recv_queue *queue = qp->srq ? &qp->srq->queue : &qp->rq;
	const struct adv_recv_wqe *wqe = adv_recv_queue_at(queue, queue->head);

	if (adv_unlikely(
		    (request->opcode != IBV_WR_SEND && request->opcode != IBV_WR_SEND_WITH_IMM) ||
		    !adv_recv_queue_count(queue) || !wqe->num_sge ||
		    request->length > wqe->sge[0].length ||
		    !place_whole(
			    queue->pd, qp, IBV_ACCESS_LOCAL_WRITE,
			    (struct ibv_sge){ wqe->sge[0].addr, request->length, wqe->sge[0].lkey },
			    payload)))
		return false;
	queue->head++;
	qp->incoming.wr_id = wqe->wr_id;
	advance_psn(qp, request);
	complete_recv(qp, received(request, origin.qpn), request->solicited);
	if (qp->srq)
		adv_srq_check_limit(qp->srq);
	return true;
}

void adv_responder_finish(struct adv_qp *qp, const struct adv_request *request)
{
	qp->incoming.active = false;
	advance_psn(qp, request);
	if (!adv_request_has(request, ADV_TAKES_RECV))
		return;
	/* The window may have gone since the message began, which serves as well. */
	if (adv_unlikely(adv_request_has(request, ADV_INVALIDATES)) &&
	    !check_invalidate(qp, request))
		adv_mw_invalidate(request->imm);
	complete_recv(qp, received(request, qp->attr.dest_qp_num), request->solicited);
}

struct datagram {
	uint32_t from_qpn;
	const struct adv_request *request;
	const struct adv_route *route;
	void *payload;
};

static ADV_COLD void fail_short_recv(struct adv_qp *qp, const struct datagram *datagram)
{
	uint32_t length = datagram->request->length;
	bool only_header = length <= qp->incoming.capacity;

	adv_explain(only_header ? ADV_WHY_UD_GRH_ROOM : ADV_WHY_RECV_TOO_SMALL,
		    "a datagram of %u B from QP %#x met a receive of %u B on QP %#x. A UD receive "
		    "starts with a header of %u B, so post at least %u B.",
		    length, datagram->from_qpn, qp->incoming.capacity, qp->number, ADV_GRH_SIZE,
		    length + ADV_GRH_SIZE);
	fail_recv(qp, IBV_WC_LOC_LEN_ERR);
}

static bool place_datagram(const struct adv_qp *qp, const struct datagram *datagram,
			   struct adv_key_failure *failure)
{
	const struct adv_request *request = datagram->request;
	struct adv_sgl sgl = recv_sgl(qp);
	struct ibv_grh grh;

	if (!adv_sgl_check(sgl, ADV_GRH_SIZE + request->length, failure))
		return false;
	if (datagram->route->is_global) {
		adv_grh_build(datagram->route, request->length,
			      adv_request_has(request, ADV_HAS_IMM), &grh);
		if (!adv_sgl_copy(&sgl, ADV_SCATTER, 0, &grh, ADV_GRH_SIZE, failure))
			return false;
	}
	return adv_sgl_copy(&sgl, ADV_SCATTER, ADV_GRH_SIZE, datagram->payload, request->length,
			    failure);
}

static const char *datagram_objection(struct adv_qp *qp, const struct adv_request *request)
{
	if (!qp || qp->type != IBV_QPT_UD)
		return "there is no such UD QP";
	if (!adv_qp_receives(qp))
		return "that QP is not in RTR or RTS";
	if (request->qkey != qp->attr.qkey)
		return "that QP has another Q_Key";
	return claim_recv(qp) ? NULL : "no receive was posted";
}

static void deliver(struct adv_qp *qp, uint32_t qpn, const struct datagram *datagram)
{
	const struct adv_request *request = datagram->request;
	const char *objection = datagram_objection(qp, request);
	struct adv_key_failure failure;

	if (adv_unlikely(objection)) {
		adv_explain(
			ADV_WHY_UD_DROPPED,
			"a datagram of %u B with Q_Key %#x from QP %#x to QP %#x was dropped: %s.",
			request->length, request->qkey, datagram->from_qpn, qpn, objection);
	} else if (adv_unlikely(ADV_GRH_SIZE + request->length > qp->incoming.capacity)) {
		fail_short_recv(qp, datagram);
	} else if (adv_unlikely(!place_datagram(qp, datagram, &failure))) {
		explain_recv_key(qp, &failure);
		fail_recv(qp, IBV_WC_LOC_PROT_ERR);
		adv_qp_fail(qp);
	} else {
		struct adv_cqe entry = received(request, datagram->from_qpn);

		entry.byte_len += ADV_GRH_SIZE;
		entry.flags |= datagram->route->is_global ? IBV_WC_GRH : 0;
		entry.sl = adv_route_wc_sl(datagram->route);
		complete_recv(qp, entry, request->solicited);
	}
}

void adv_responder_datagram(uint32_t qpn, uint32_t from_qpn, const struct adv_request *request,
			    const struct adv_route *route, void *payload)
{
	const struct datagram datagram = { from_qpn, request, route, payload };

	if (!(adv_request_opcode(request)->qp_types & 1U << IBV_QPT_UD))
		return;
	if (qpn != ADV_MULTICAST_QPN) {
		deliver(adv_qp_find(qpn), qpn, &datagram);
		return;
	}
	for (const struct adv_member *member = adv_multicast_members(&route->dgid); member;
	     member = LIST_NEXT(member, group)) {
		struct adv_qp *qp = member->qp;

		if (qp->number != from_qpn ||
		    !(qp->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB))
			deliver(qp, qp->number, &datagram);
	}
}

struct adv_qp *adv_responder_addressee(uint32_t qpn, const struct adv_route *route)
{
	if (qpn != ADV_MULTICAST_QPN)
		return adv_qp_find(qpn);

	const struct adv_member *member = adv_multicast_members(&route->dgid);

	return member ? member->qp : NULL;
}

bool adv_responder_is_behind(const struct adv_qp *qp)
{
	return qp->recv_cq && !adv_recv_queue_count(qp->srq ? &qp->srq->queue : &qp->rq) &&
	       !qp->incoming.holds_recv && adv_cq_count(qp->recv_cq) && adv_qp_receives(qp);
}

void adv_responder_stand_in(struct adv_qp *stand_in, uint32_t qpn, const struct adv_gate *gate,
			    uint64_t xrc_domain, uint8_t min_rnr_timer)
{
	stand_in->number = qpn;
	stand_in->type = IBV_QPT_XRC_RECV;
	stand_in->state = gate->type == IBV_QPT_XRC_RECV ? gate->state : IBV_QPS_RESET;
	stand_in->established = stand_in->foreign = true;
	stand_in->xrc_domain = xrc_domain;
	stand_in->attr = (struct ibv_qp_attr){ .path_mtu = gate->mtu % 8,
					       .max_dest_rd_atomic = gate->read_depth,
					       .dest_qp_num = gate->peer,
					       .rq_psn = gate->psn,
					       .qp_access_flags = gate->access,
					       .min_rnr_timer = min_rnr_timer };
}

void adv_responder_flush(struct adv_qp *qp)
{
	qp->incoming.active = false;
	while (qp->incoming.holds_recv || (qp->rq.max_wr && claim_recv(qp)))
		fail_recv(qp, IBV_WC_WR_FLUSH_ERR);
}

void adv_responder_reset(struct adv_qp *qp)
{
	qp->incoming.active = qp->incoming.holds_recv = false;
	qp->rq.head = qp->rq.tail;
}
