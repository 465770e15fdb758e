#include "device/recv_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "device/sgl.h"
#include "explain/explain.h"

int adv_recv_queue_resize(struct adv_recv_queue *queue, uint32_t max_wr, uint32_t max_sge)
{
	struct adv_recv_queue resized = *queue;

	resized.max_wr = max_wr;
	resized.max_sge = max_sge;
	resized.stride = sizeof(struct adv_recv_wqe) + max_sge * sizeof(struct ibv_sge);
	resized.mask = adv_power_of_two(max_wr) - 1;
	resized.wqes = malloc((size_t)(resized.mask + 1) * resized.stride);
	if (!resized.wqes)
		return adv_refuse_resource(-ENOMEM, "a receive queue");
	for (uint32_t at = queue->head; at != queue->tail; at++)
		memcpy(adv_recv_queue_at(&resized, at), adv_recv_queue_at(queue, at),
		       queue->stride);
	free(queue->wqes);
	*queue = resized;
	return 0;
}

void adv_recv_queue_free(struct adv_recv_queue *queue)
{
	free(queue->wqes);
}

static ADV_COLD int refuse(const struct adv_recv_queue *queue, const char *owner, uint32_t number,
			   const struct ibv_recv_wr *wr)
{
	if ((uint32_t)wr->num_sge > queue->max_sge)
		return adv_refuse(
			EINVAL, ADV_WHY_QP_LIMIT,
			"a receive for %s %#x has %d SGEs, and the queue was created for %u. "
			"Ask for more.",
			owner, number, wr->num_sge, queue->max_sge);
	return adv_refuse(ENOMEM, ADV_WHY_RQ_FULL,
			  "%s %#x already has all its %u receives posted. Create a longer queue.",
			  owner, number, queue->max_wr);
}

int adv_recv_queue_post(struct adv_recv_queue *queue, const char *owner, uint32_t number,
			struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	for (; wr; wr = wr->next) {
		uint32_t num_sge = (uint32_t)wr->num_sge;

		if (adv_unlikely(num_sge > queue->max_sge ||
				 adv_recv_queue_count(queue) == queue->max_wr)) {
			*bad_wr = wr;
			return refuse(queue, owner, number, wr);
		}

		struct adv_recv_wqe *wqe = adv_recv_queue_at(queue, queue->tail++);
		uint64_t length = adv_sge_copy(wqe->sge, wr->sg_list, num_sge);

		wqe->wr_id = wr->wr_id;
		wqe->num_sge = num_sge;
		wqe->length = (uint32_t)ADV_MIN(length, UINT32_MAX);
	}
	return 0;
}
