#include "link/roce/credit.h"

#include "base/clock.h"
#include "device/link.h"
#include "device/requester.h"
#include "link/roce/udp.h"

#define PEERS 256
#define PACKET_COST 768 /* What Linux charges a socket for a packet, beyond its bytes */
#define FIRST_GRANT (128 * ADV_KIB)
#define MOST_GRANT (2 * ADV_MIB)
#define SHARES_OF_SOCKET 3 /* Room for other senders, and for a driver's rounding up */
#define MARK_AGAIN_NS (2 * ADV_MILLISECOND)
#define LONGEST_HOLD_NS (500 * ADV_MILLISECOND)

/* A process on another host. Two that collide only lose their flow control. */
static struct peer {
	union ibv_gid host;
	uint32_t first_number, grant;
	uint64_t spent, marked, echoed;
	uint64_t held_since_ns, marked_ns;
	bool silent;
} peers[PEERS];

static struct {
	uint64_t qps[ADV_INDEXES / 64];
	uint64_t kick_ns;
} held = { .kick_ns = ADV_NEVER };

static struct peer *place_of(const union ibv_gid *host, uint32_t first_number)
{
	return &peers[(be32toh(adv_gid_ipv4(host)) * 31 + first_number / ADV_INDEXES) % PEERS];
}

static bool is_peer(const struct peer *peer, const union ibv_gid *host, uint32_t first_number)
{
	return peer->grant && peer->first_number == first_number &&
	       adv_gid_equal(&peer->host, host);
}

static struct peer *peer_of(const struct adv_route *route, uint32_t qpn)
{
	uint32_t first_number = qpn - qpn % ADV_INDEXES;
	struct peer *peer = place_of(&route->dgid, first_number);

	if (!is_peer(peer, &route->dgid, first_number))
		*peer = (struct peer){ route->dgid, first_number, FIRST_GRANT };
	return peer;
}

static void put_mark(const struct adv_route *route, struct peer *peer)
{
	peer->marked = peer->spent;
	adv_query_put(route, &(struct adv_query){ .subject = ADV_QUERY_MARK,
						  .transaction = peer->spent,
						  .from = adv_identity.first_number,
						  .to = peer->first_number });
}

bool adv_credit_allows(const struct adv_qp *qp, const struct adv_route *route, uint32_t qpn)
{
	struct peer *peer = peer_of(route, qpn);
	uint32_t index = qp->number % ADV_INDEXES;

	if (adv_likely(peer->spent - peer->echoed < peer->grant) || peer->silent)
		return true;

	uint64_t now_ns = adv_now_ns();

	if (!peer->held_since_ns)
		peer->held_since_ns = peer->marked_ns = now_ns;
	/* A stopped peer must not silence a QP that has others to talk to. */
	peer->silent = now_ns - peer->held_since_ns > LONGEST_HOLD_NS;
	if (now_ns - peer->marked_ns >= MARK_AGAIN_NS + (peer->marked_ns - peer->held_since_ns)) {
		peer->marked_ns = now_ns;
		put_mark(route, peer);
	}
	if (!peer->silent) {
		held.qps[index / 64] |= UINT64_C(1) << index % 64;
		held.kick_ns = ADV_MIN(held.kick_ns, now_ns + MARK_AGAIN_NS);
	}
	return peer->silent;
}

void adv_credit_spend(const struct adv_route *route, uint32_t qpn, uint32_t packets, uint32_t bytes)
{
	const uint64_t between_marks_in_silence = 1024 * (uint64_t)ADV_MIB;
	struct peer *peer = peer_of(route, qpn);

	peer->spent += bytes + (uint64_t)packets * PACKET_COST;
	if (peer->spent - peer->marked >=
	    (peer->silent ? between_marks_in_silence : peer->grant / 2))
		put_mark(route, peer);
}

static void take_echo(const struct adv_route *route, const struct adv_query *echo)
{
	uint32_t first_number = echo->refused ? echo->to : echo->from;
	struct peer *peer = place_of(&route->dgid, first_number);
	uint64_t echoed = echo->transaction;

	if (!is_peer(peer, &route->dgid, first_number) || echoed <= peer->echoed ||
	    echoed > peer->marked)
		return;
	peer->echoed = echoed;
	if (peer->silent && !echo->refused)
		put_mark(route, peer);
	peer->silent = echo->refused;
	peer->held_since_ns = 0;
	peer->grant = ADV_MAX(ADV_MIN(echo->value, MOST_GRANT), FIRST_GRANT);
	if (held.kick_ns != ADV_NEVER)
		held.kick_ns = 0;
}

void adv_credit_take(const struct adv_route *route, const struct adv_query *mark)
{
	if (mark->is_answer)
		take_echo(route, mark);
	else
		adv_query_answer(route, mark, adv_udp_room() / SHARES_OF_SOCKET);
}

void adv_credit_work(uint64_t now_ns)
{
	if (adv_likely(now_ns < held.kick_ns))
		return;
	held.kick_ns = ADV_NEVER;
	for (uint32_t word = 0; word < ADV_COUNT(held.qps); word++) {
		uint64_t bits = held.qps[word];

		for (held.qps[word] = 0; bits; bits &= bits - 1) {
			struct adv_qp *qp = adv_qp_find(adv_identity.first_number + word * 64 +
							(uint32_t)__builtin_ctzll(bits));

			if (qp)
				adv_requester_kick(qp);
		}
	}
}

uint64_t adv_credit_deadline_ns(void)
{
	return held.kick_ns;
}
