/*
 * The command itself uses no RDMA. It starts an end on each host, which may be this one, and tries
 * one way after another: it has both ends execute themselves anew with that device, and gives them
 * a new key. So a fall-back needs no second login, and the data between two other hosts goes
 * directly.
 */
#include "copy/session.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "copy/pair.h"
#include "copy/report.h"
#include "copy/taken.h"

/* How long a way gets to connect. The kernel's CM repeats a lost request after nearly 5 s. */
enum {
	BRIEF_MS = 3000,
	PATIENT_MS = 10000,
};

enum outcome {
	ENDED,
	FAILED,
	UNREACHABLE
};

struct session {
	const struct adv_cp_request *request;
	struct adv_cp_pair pair;
	int listener; /* Its side */
	bool same_host;
	struct adv_cp_plan plan; /* What is common to both ends */
	struct adv_cp_route route;
	unsigned connected, finished; /* A bit for each side */
	uint64_t counts[ADV_CP_SIDES][ADV_CP_COUNTS];
};

#define BOTH_SIDES ((1U << ADV_CP_SIDES) - 1)

static void start_side(const struct session *session, int side, const struct adv_cp_way *way)
{
	const struct adv_cp_job *job = &session->request->job;
	struct adv_cp_plan plan;
	const char *name;

	memcpy(&plan, &session->plan, sizeof(plan));
	plan.listens = side == session->listener;
	plan.sends = side == ADV_CP_SENDER;
	if (!plan.listens || way->is_listeners)
		memcpy(plan.address, way->place.text, sizeof(plan.address));
	for (size_t i = 0; i < job->sources.count; i++)
		adv_cp_pair_send(&session->pair, side, ADV_CP_SOURCE, job->sources.list[i],
				 strlen(job->sources.list[i]));
	for (size_t i = 0; !plan.sends && (name = adv_cp_taken_name(i)); i++)
		adv_cp_pair_send(&session->pair, side, ADV_CP_TAKEN, name, strlen(name));
	adv_cp_pair_send(&session->pair, side, ADV_CP_TARGET, job->target, strlen(job->target));
	adv_cp_pair_send(&session->pair, side, ADV_CP_START, &plan, sizeof(plan));
}

static void take_link(struct session *session, int side)
{
	struct adv_cp_link *link =
		side == ADV_CP_SENDER ? &session->route.from : &session->route.to;

	adv_cp_frame_take(&session->pair.frame, link, sizeof(*link));
	link->device[sizeof(link->device) - 1] = '\0';
	session->connected |= 1U << side;
	if (session->connected == BOTH_SIDES)
		adv_cp_report_route(&session->route);
}

static void take_progress(struct session *session, int side)
{
	uint64_t sums[ADV_CP_COUNTS];

	adv_cp_frame_take(&session->pair.frame, session->counts[side], sizeof(sums));
	for (size_t i = 0; i < ADV_CP_COUNTS; i++)
		sums[i] = session->counts[ADV_CP_SENDER][i] + session->counts[ADV_CP_RECEIVER][i];
	if (session->connected == BOTH_SIDES)
		adv_cp_report_progress(sums);
}

/* Until the copy is over. With UNREACHABLE, the latest frame says why. */
static enum outcome follow(struct session *session, const struct adv_cp_way *way)
{
	const struct adv_cp_frame *frame = &session->pair.frame;

	while (session->finished != BOTH_SIDES) {
		int side = adv_cp_pair_next(&session->pair);

		if (side < 0)
			return FAILED;
		switch (frame->type) {
		case ADV_CP_LISTENING:
			adv_cp_frame_take(frame, &session->plan.port, sizeof(session->plan.port));
			start_side(session, !session->listener, way);
			break;
		case ADV_CP_UNREACHABLE:
			if (!session->connected)
				return UNREACHABLE;
			adv_cp_fail("the link was lost: %s", frame->body);
			return FAILED;
		case ADV_CP_CONNECTED:
			take_link(session, side);
			break;
		case ADV_CP_PROGRESS:
			take_progress(session, side);
			break;
		case ADV_CP_TAKEN:
			if (side == ADV_CP_RECEIVER)
				adv_cp_take_name(frame->body);
			break;
		case ADV_CP_FINISHED:
			if (!frame->body[0])
				return FAILED;
			session->finished |= 1U << side;
			break;
		default:
			adv_cp_report_text(frame->type != ADV_CP_REMARK,
					   session->pair.sides[side].login, frame->body);
		}
	}
	return ENDED;
}

static bool restart_sides(struct session *session, const struct adv_cp_way *way)
{
	const struct adv_cp_side *sides = session->pair.sides;
	bool net = !session->same_host ||
		   sides[ADV_CP_SENDER].host.user != sides[ADV_CP_RECEIVER].host.user;

	for (int side = 0; side < ADV_CP_SIDES; side++) {
		/* An end whose user has named an interface has the network already. */
		struct adv_cp_device device = { way->via, net && !sides[side].host.only_interface };

		/* Otherwise adverb0's datagrams must fit the smallest MTU of all interfaces. */
		if (session->plan.datagrams)
			device.interface =
				adv_cp_interface_towards(&sides[side].host, &way->place.ip);
		adv_cp_pair_send(&session->pair, side, ADV_CP_RESTART, &device, sizeof(device));
	}
	return adv_cp_pair_await(&session->pair, ADV_CP_READY);
}

static enum outcome try_way(struct session *session, const struct adv_cp_way *way, bool is_last)
{
	const struct adv_cp_side *sides = session->pair.sides;
	struct adv_cp_plan *plan = &session->plan;

	memcpy(plan, &session->request->job.plan, sizeof(*plan));
	if (getrandom(&plan->secret, sizeof(plan->secret), 0) != sizeof(plan->secret)) {
		adv_cp_fail("cannot make a key: %m.");
		return FAILED;
	}
	plan->timeout_ms = is_last || way->via == ADV_CP_VIA_HARDWARE ? PATIENT_MS : BRIEF_MS;
	plan->encrypts =
		plan->encrypts && (sides[ADV_CP_SENDER].login || sides[ADV_CP_RECEIVER].login);
	plan->datagrams = session->request->wishes.datagrams;
	plan->same_host = session->same_host;
	session->route = (struct adv_cp_route){ .via = way->via,
						.address = way->place.text,
						.datagrams = plan->datagrams,
						.encrypts = plan->encrypts };
	if (!restart_sides(session, way))
		return FAILED;
	start_side(session, session->listener, way);
	return follow(session, way);
}

static void explain_failed_way(const struct adv_cp_way *way, const char *why)
{
	static const char *const devices[] = {
		[ADV_CP_VIA_HARDWARE] = "RDMA hardware",
		[ADV_CP_VIA_ROCE] =
			"adverb0 as RoCE, which needs UDP port 4791 free and open both ways",
		[ADV_CP_VIA_IWARP] = "adverb0 as iWARP, which needs a TCP port open (see --port)",
	};

	adv_cp_remark("no connection to %s by %s: %s", way->place.text, devices[way->via], why);
}

static bool refuse_no_way(const struct session *session)
{
	const struct adv_cp_side *listener = &session->pair.sides[session->listener];
	const struct adv_cp_side *connector = &session->pair.sides[!session->listener];

	if (session->request->wishes.via != ADV_CP_VIA_HARDWARE)
		return adv_cp_fail(
			"%s has no address that leads to it from %s. Give one with --addr.",
			adv_cp_side_name(listener), adv_cp_side_name(connector));
	return adv_cp_fail(
		"%s has no RDMA hardware with a usable address. See adverb doctor.",
		adv_cp_side_name(adv_cp_has_hardware(&connector->host) ? listener : connector));
}

/* The end that ssh reached listens, unless --addr is the other's. */
static int choose_listener(const struct session *session)
{
	const struct adv_cp_request *request = session->request;
	int side =
		request->source_login && !request->target_login ? ADV_CP_SENDER : ADV_CP_RECEIVER;
	const struct adv_cp_side *sides = session->pair.sides;

	if (adv_cp_find_address(&sides[!side].host, &request->wishes.place.ip) &&
	    !adv_cp_find_address(&sides[side].host, &request->wishes.place.ip))
		return !side;
	return side;
}

static bool try_ways(struct session *session)
{
	const struct adv_cp_wishes *wishes = &session->request->wishes;
	const struct adv_cp_side *sides = session->pair.sides;
	struct adv_cp_ways ways;

	session->listener = choose_listener(session);
	session->same_host =
		adv_cp_is_same_host(&sides[ADV_CP_SENDER].host, &sides[ADV_CP_RECEIVER].host);
	adv_cp_find_ways(&sides[session->listener].host, &sides[!session->listener].host, wishes,
			 &ways);
	if (ways.count == 0)
		return refuse_no_way(session);
	for (size_t i = 0; i < ways.count; i++) {
		enum outcome outcome = try_way(session, &ways.list[i], i + 1 == ways.count);

		if (outcome != UNREACHABLE)
			return outcome == ENDED;
		explain_failed_way(&ways.list[i], session->pair.frame.body);
	}
	if (!ways.list[0].is_listeners && !IN6_IS_ADDR_LINKLOCAL(&wishes->place.ip))
		adv_cp_remark("neither host has %s on a working network interface.",
			      wishes->place.text);
	return adv_cp_fail("the two ends cannot connect.%s",
			   wishes->datagrams
				   ? " If UDP is blocked, leave out --ud: RC can go over TCP."
			   : wishes->via ? " Without --via, other ways are tried too."
					 : " Look for a firewall, or try --addr.");
}

/* The sender is started first. A login to the target that fails would fail for the next host too.
 */
static bool may_blame_source(const struct session *session)
{
	const struct adv_cp_side *sides = session->pair.sides;

	return !session->connected &&
	       (!sides[ADV_CP_SENDER].process.pid || sides[ADV_CP_RECEIVER].process.pid);
}

enum adv_cp_result adv_cp_run(const struct adv_cp_request *request)
{
	struct session *session = adv_cp_allocated(calloc(1, sizeof(*session)));

	session->request = request;
	session->pair.sides[ADV_CP_SENDER].login = request->source_login;
	session->pair.sides[ADV_CP_RECEIVER].login = request->target_login;

	enum adv_cp_result result = ADV_CP_ENDED;

	if (!adv_cp_pair_start(&session->pair, &request->ssh) || !try_ways(session))
		result = may_blame_source(session) ? ADV_CP_NOT_REACHED : ADV_CP_STOPPED;
	adv_cp_pair_stop(&session->pair);
	free(session);
	return result;
}
