/*
 * A batch holds packets of one length, and the standard gives a message's first, middle and last
 * packets different ones. In PSN order, a stream of 4 KiB WRITEs needs two sends for each message;
 * sorted by length, five for sixty. To any other device that would look like loss, so a
 * connection sorts only once its peer has answered a query, and so promised to use early.h.
 */
#pragma once

#include "link/roce/connection.h"
#include "link/roce/query.h"

/* Gives a packet to the outbox. It asks the peer once order has cost a few sends. */
void adv_sorting_put(struct adv_connection *connection, const struct adv_packet *packet);
/* @connection is the one that @query is for, or NULL. */
void adv_sorting_take(struct adv_connection *connection, const struct adv_query *query);
