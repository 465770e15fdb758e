#include "link/roce/window.h"

#include "base/clock.h"

/* What a socket buffer of 208 KiB, doubled by Linux, takes of packets that come one by one. */
#define FIRST_BYTES (128 * ADV_KIB)
#define MOST_FIRST_PACKETS 128U
#define MOST_BYTES (2 * ADV_MIB)
#define LEAST_PACKETS 4U
#define PACKETS_FOR_GROWTH 24
#define TENTHS_KEPT_AT_LOSS 7

#define FIRST_TIMEOUT_NS (10 * ADV_MILLISECOND)
#define LEAST_TIMEOUT_NS ADV_MILLISECOND
/* Backing off stops here, so that there are several tries in even the shortest patience. */
#define LONGEST_BACKOFF_NS (50 * ADV_MILLISECOND)
#define MOST_DOUBLINGS 6U
/* A longer round trip is that of a process that was stopped. */
#define LONGEST_TIMEOUT_NS (400 * ADV_MILLISECOND)
#define MOST_KEPT_DOUBLINGS 10U

void adv_window_init(struct adv_window *window, unsigned mtu_shift)
{
	*window = (struct adv_window){
		.packets = ADV_MIN(FIRST_BYTES >> mtu_shift, MOST_FIRST_PACKETS),
		.most = MOST_BYTES >> mtu_shift,
	};
}

void adv_window_acknowledged(struct adv_window *window, uint32_t packets, bool was_full)
{
	/* A timer that is too short lets nothing be measured (RFC 6298, section 5). */
	if (window->timeouts && window->doublings < MOST_KEPT_DOUBLINGS)
		window->doublings++;
	window->timeouts = 0;
	if (!was_full)
		return;
	if (window->packets < window->threshold) {
		window->packets = ADV_MIN(window->packets + packets, window->threshold);
		return;
	}
	window->earned += packets;
	window->packets =
		ADV_MIN(window->packets + window->earned / PACKETS_FOR_GROWTH, window->most);
	window->earned %= PACKETS_FOR_GROWTH;
}

void adv_window_saw_gap(struct adv_window *window)
{
	window->doublings = 0;
}

void adv_window_lost(struct adv_window *window)
{
	window->packets = ADV_MAX(window->packets * TENTHS_KEPT_AT_LOSS / 10, LEAST_PACKETS);
	window->threshold = window->packets;
	window->before_timeout = 0;
}

void adv_window_timed_out(struct adv_window *window)
{
	if (window->timeouts++)
		return;

	uint32_t before = window->packets;

	adv_window_lost(window);
	window->before_timeout = before;
	window->packets = LEAST_PACKETS;
}

void adv_window_undo_timeout(struct adv_window *window)
{
	window->packets = ADV_MAX(window->packets, window->before_timeout);
}

void adv_window_measure(struct adv_window *window, uint64_t round_trip_ns)
{
	uint64_t usual = window->round_trip_ns;
	uint64_t error = usual > round_trip_ns ? usual - round_trip_ns : round_trip_ns - usual;

	window->doublings = 0;
	window->variation_ns = usual ? (3 * window->variation_ns + error) / 4 : round_trip_ns / 2;
	window->round_trip_ns = (usual ? (7 * usual + round_trip_ns) / 8 : round_trip_ns) | 1;
}

uint64_t adv_window_timeout_ns(const struct adv_window *window)
{
	uint64_t first = window->round_trip_ns
				 ? window->round_trip_ns +
					   ADV_MAX(4 * window->variation_ns, LEAST_TIMEOUT_NS)
				 : FIRST_TIMEOUT_NS;

	/* One timeout alone is most often a lost last packet. */
	if (window->doublings)
		first <<= window->doublings - 1;
	first = ADV_MIN(first, LONGEST_TIMEOUT_NS);
	return ADV_MAX(first, ADV_MIN(first << ADV_MIN(window->timeouts, MOST_DOUBLINGS),
				      LONGEST_BACKOFF_NS));
}
