#include "link/roce/sorting.h"

#include "link/roce/early.h"
#include "link/roce/outbox.h"

/* A query may be lost, but a peer that ignores three is not adverb. */
#define FIRST_QUERY_AT 4U
#define SECOND_QUERY_AT 128U
#define LAST_QUERY_AT 8192U

static void count_cut(struct adv_connection *connection)
{
	const struct adv_qp *qp = connection->qp;
	uint32_t cuts = ++connection->sorting.cuts;

	if (cuts == FIRST_QUERY_AT || cuts == SECOND_QUERY_AT || cuts == LAST_QUERY_AT)
		adv_query_put(&connection->route,
			      &(struct adv_query){ .subject = ADV_QUERY_SORTING,
						   .transaction = cuts,
						   .from = qp->number,
						   .to = qp->attr.dest_qp_num });
}

void adv_sorting_put(struct adv_connection *connection, const struct adv_packet *packet)
{
	struct adv_sorting *sorting = &connection->sorting;

	if (sorting->may_sort &&
	    (connection->service != ADV_SERVICE_UC || adv_early_suits_uc(packet))) {
		adv_outbox_sort(&connection->route, packet);
		return;
	}
	if (!sorting->may_sort && sorting->cuts < LAST_QUERY_AT && adv_outbox_is_cut_by(packet))
		count_cut(connection);
	adv_outbox_put(&connection->route, packet);
}

void adv_sorting_take(struct adv_connection *connection, const struct adv_query *query)
{
	if (!connection || query->refused || query->from != connection->qp->attr.dest_qp_num)
		return;
	if (query->is_answer) {
		connection->sorting.may_sort |= connection->sorting.cuts >= FIRST_QUERY_AT;
	} else if (adv_early_open()) {
		connection->sorting.peer_sorts = true;
		adv_query_answer(&connection->route, query, 0);
	}
}
