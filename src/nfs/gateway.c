/*
 * The gateway's one thread: listens, admits, gives each session its turn, and reports. Sockets and
 * the RDMA loop wait in one epoll set, and nothing blocks, so no client can hold up another.
 */
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "nfs/session.h"

#define COMPLAINTS_A_SECOND 10
#define BATCH 64
#define LOOK_NS (100 * ADV_MICROSECOND)
#define MOST_LOOKS_SKIPPED 64
#define PROBE_INTERVAL_MS 5000
#define ACCEPT_RETRY_MS 100

/* Messages */

static ADV_PRINTF(1, 0) void say(const char *format, va_list values)
{
	char text[512];

	vsnprintf(text, sizeof(text), format, values);
	fprintf(stderr, "adverb: nfs-gateway: %s\n", text);
}

void adv_gateway_say(const char *format, ...)
{
	va_list values;

	va_start(values, format);
	say(format, values);
	va_end(values);
}

void adv_gateway_complain(struct adv_gateway *gateway, const char *format, ...)
{
	uint64_t second = adv_now_ns() / ADV_SECOND;
	va_list values;

	if (second != gateway->complaint_second)
		gateway->complaints = 0;
	gateway->complaint_second = second;
	if (++gateway->complaints > COMPLAINTS_A_SECOND)
		return;
	va_start(values, format);
	say(format, values);
	va_end(values);
}

uint16_t adv_host_and_port(const void *address, char host[NI_MAXHOST])
{
	char port[NI_MAXSERV] = "0";

	if (getnameinfo(address, sizeof(struct sockaddr_in6), host, NI_MAXHOST, port, sizeof(port),
			NI_NUMERICHOST | NI_NUMERICSERV))
		snprintf(host, NI_MAXHOST, "an unknown address");
	return strtoul(port, NULL, 10);
}

static void join_address(const char *host, uint16_t port, char text[ADV_ENDPOINT_TEXT])
{
	bool six = strchr(host, ':');

	snprintf(text, ADV_ENDPOINT_TEXT, "%s%.64s%s:%u", six ? "[" : "", host, six ? "]" : "",
		 port);
}

void adv_endpoint_text(const void *address, char text[ADV_ENDPOINT_TEXT])
{
	char host[NI_MAXHOST];

	join_address(host, adv_host_and_port(address, host), text);
}

void adv_add_counters(struct adverb_rpc_counters *total, const struct adverb_rpc *rpc)
{
	if (!rpc)
		return;

	const struct adverb_rpc_counters *more = &adverb_rpc_info(rpc)->counters;

	total->calls_sent += more->calls_sent;
	total->calls_received += more->calls_received;
	total->long_calls += more->long_calls;
	total->long_replies += more->long_replies;
	total->direct_bytes += more->direct_bytes;
	total->remote_invalidations += more->remote_invalidations;
	total->errors += more->errors;
	total->discarded += more->discarded;
}

static void report(const struct adv_gateway *gateway)
{
	struct adverb_rpc_counters total = gateway->of_the_departed;
	const struct adv_session *session;
	bool serves = gateway->settings->listens_on_rdma;

	TAILQ_FOREACH(session, &gateway->sessions, link)
		adv_add_counters(&total, session->rpc);
	adv_gateway_say("clients=%u admitted=%" PRIu64 " refused=%" PRIu64 " calls=%" PRIu64
			" callbacks=%" PRIu64 " direct_bytes=%" PRIu64 " long_calls=%" PRIu64
			" long_replies=%" PRIu64 " remote_invalidations=%" PRIu64
			" rdma_errors=%" PRIu64 " discarded=%" PRIu64,
			gateway->session_count, gateway->admitted, gateway->refused,
			serves ? total.calls_received : total.calls_sent,
			serves ? total.calls_sent : total.calls_received, total.direct_bytes,
			total.long_calls, total.long_replies, total.remote_invalidations,
			total.errors, total.discarded);
}

/* Clients */

/* Costs that client nothing but a new connection at its next call. */
static bool drop_the_idlest(struct adv_gateway *gateway)
{
	struct adv_session *session, *idlest = NULL;

	TAILQ_FOREACH(session, &gateway->sessions, link)
		if (!session->ended && (!idlest || session->busy_ns < idlest->busy_ns) &&
		    !adv_relay_awaits_server(session))
			idlest = session;
	if (!idlest ||
	    adv_now_ns() - idlest->busy_ns < gateway->settings->idle_seconds * ADV_SECOND)
		return false;
	adv_gateway_complain(
		gateway,
		"%s: dropped: it is idle, and a new client needs its place; see --max-clients.",
		idlest->name);
	adv_session_end(idlest, NULL, 0);
	return true;
}

static bool has_room_for(struct adv_gateway *gateway, const char *name, bool allowed,
			 const struct sockaddr_storage *source)
{
	char host[NI_MAXHOST];

	if (allowed &&
	    (gateway->session_count < gateway->settings->max_clients || drop_the_idlest(gateway))) {
		gateway->admitted++;
		return true;
	}
	gateway->refused++;
	adv_host_and_port(source, host);
	if (allowed)
		adv_gateway_complain(gateway,
				     "%s: refused: there are %u clients; see --max-clients.", name,
				     gateway->session_count);
	else
		adv_gateway_complain(gateway,
				     "%s: refused: it comes from %s; to admit it, --allow %s.",
				     name, host, source->ss_family == AF_UNSPEC ? "any" : host);
	return false;
}

static void rdma_requested(struct adverb_conn *conn, void *context)
{
	struct adv_gateway *gateway = context;
	const struct adverb_conn_info *info = adverb_conn_info(conn);
	char name[ADV_ENDPOINT_TEXT];

	adv_endpoint_text(&info->peer, name);
	if (has_room_for(gateway, name, adv_admits_rdma(&gateway->settings->admission, info),
			 &info->peer_on_wire))
		adv_session_start(gateway, name, conn, -1);
	else
		adverb_close(conn);
}

static void note_accept_error(struct adv_gateway *gateway, int error)
{
	if (error != EAGAIN && !gateway->next_accept)
		adv_gateway_complain(gateway, "cannot accept: %s.", strerror(error));
	gateway->next_accept =
		error == EAGAIN ? 0 : adv_now_ns() + ACCEPT_RETRY_MS * ADV_MILLISECOND;
}

/*
 * The listener is edge-triggered, so that running out of descriptors does not make us spin. A
 * client that could not be accepted therefore brings no second event, and is tried again by the
 * clock.
 */
static void accept_tcp_clients(struct adv_gateway *gateway)
{
	for (;;) {
		struct sockaddr_storage peer = { 0 };
		char name[ADV_ENDPOINT_TEXT];
		int fd = accept4(gateway->listener, (struct sockaddr *)&peer,
				 &(socklen_t){ sizeof(peer) }, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd < 0 && errno == ECONNABORTED)
			continue;
		if (fd < 0) {
			note_accept_error(gateway, errno);
			return;
		}
		adv_endpoint_text(&peer, name);
		if (has_room_for(gateway, name, adv_admits(&gateway->settings->admission, &peer),
				 &peer))
			adv_session_start(gateway, name, NULL, fd);
		else
			close(fd);
	}
}

/* Starting */

/* An event's pointer is a session, or one of the gateway's own fields. */
static int watch(struct adv_gateway *gateway, int fd, uint32_t events, void *field)
{
	struct epoll_event event = { events, { field } };

	return fd < 0 || epoll_ctl(gateway->epoll, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

static int listen_on_tcp(struct adv_gateway *gateway, uint16_t *port)
{
	const struct addrinfo *address = gateway->settings->listen;
	struct sockaddr_in6 bound = { 0 };
	int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	gateway->listener = fd;
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int)) ||
	    bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, SOMAXCONN) ||
	    getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){ sizeof(bound) }))
		return -errno;
	*port = ntohs(bound.sin6_port);
	return watch(gateway, fd, EPOLLIN | EPOLLET, &gateway->listener);
}

static bool start_listening(struct adv_gateway *gateway)
{
	const struct adv_gateway_settings *settings = gateway->settings;
	bool rdma = settings->listens_on_rdma;
	char host[NI_MAXHOST], from[ADV_ENDPOINT_TEXT], to[ADV_ENDPOINT_TEXT];
	uint16_t port = adv_host_and_port(settings->listen->ai_addr, host);
	struct adverb_listener *listener;
	struct adverb_port device;
	int error =
		rdma ? adverb_listen(gateway->loop, host, port, rdma_requested, gateway, &listener)
		     : listen_on_tcp(gateway, &port);

	join_address(host, rdma && !error ? adverb_listener_port(listener) : port, from);
	if (error) {
		adv_gateway_say("cannot listen on %s: %s", from,
				rdma ? adverb_why() : strerror(-error));
		return false;
	}
	adv_endpoint_text(settings->to->ai_addr, to);
	if (!rdma)
		adv_host_and_port(settings->to->ai_addr, host);
	adv_gateway_say("listening on %s://%s for %s://%s, with %s", rdma ? "rdma" : "tcp", from,
			rdma ? "tcp" : "rdma", to,
			adverb_find_port(host, &device) ? "no device that reaches it yet"
							: device.device);
	return true;
}

static bool may_use_reserved_ports(void)
{
	int fd = adv_open_onward_socket(AF_INET, true);

	if (fd < 0)
		adv_gateway_say("--reserved-port needs root or CAP_NET_BIND_SERVICE: %s.",
				strerror(-fd));
	else
		close(fd);
	return fd >= 0;
}

static bool start(struct adv_gateway *gateway)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGUSR1);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	/* Clients should not lose their mounts because the log's reader has gone. */
	signal(SIGPIPE, SIG_IGN);

	if (gateway->settings->reserved_port && !may_use_reserved_ports())
		return false;
	if (adverb_loop_new(&gateway->loop)) {
		adv_gateway_say("%s", adverb_why());
		return false;
	}
	gateway->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (gateway->epoll >= 0)
		gateway->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);

	int error =
		watch(gateway, gateway->signals, EPOLLIN, &gateway->signals)
			?: watch(gateway, adverb_loop_fd(gateway->loop), EPOLLIN, &gateway->loop);

	if (error)
		adv_gateway_say("cannot start: %s.", strerror(-error));
	return !error && start_listening(gateway);
}

/* The loop */

/* Returns false to stop. */
static bool take_signal(struct adv_gateway *gateway)
{
	struct signalfd_siginfo signal;

	if (read(gateway->signals, &signal, sizeof(signal)) != sizeof(signal))
		return true;
	report(gateway);
	return signal.ssi_signo == SIGUSR1;
}

/* A session that is due again goes to the back, and waits for the next round. */
static void serve_sessions(struct adv_gateway *gateway)
{
	for (unsigned count = gateway->due_count; count; count--)
		adv_session_serve(TAILQ_FIRST(&gateway->due));
}

static void probe_sessions(struct adv_gateway *gateway)
{
	uint64_t now = adv_now_ns();
	struct adv_session *session;

	if (now < gateway->next_probe)
		return;
	gateway->next_probe = now + PROBE_INTERVAL_MS * ADV_MILLISECOND;
	TAILQ_FOREACH(session, &gateway->sessions, link)
		adv_session_probe(session);
}

/*
 * Waking takes longer than a small call does, so after any work the loop looks for more for a
 * moment. It yields meanwhile, since the server may be waiting for this very core.
 */
static bool keeps_looking(struct adv_gateway *gateway, bool worked)
{
	uint64_t now = adv_now_ns();

	if (gateway->look_until && now >= gateway->look_until) {
		adv_backoff_lost(&gateway->looking, MOST_LOOKS_SKIPPED);
		gateway->look_until = 0;
	} else if (gateway->look_until && worked) {
		adv_backoff_won(&gateway->looking);
	} else if (gateway->look_until) {
		sched_yield();
	}
	if (worked && adv_backoff_allows(&gateway->looking))
		gateway->look_until = now + LOOK_NS;
	return gateway->look_until;
}

static int patience_ms(const struct adv_gateway *gateway)
{
	if (gateway->next_accept)
		return ACCEPT_RETRY_MS;
	return gateway->session_count ? PROBE_INTERVAL_MS : -1;
}

static bool take_turn(struct adv_gateway *gateway)
{
	struct epoll_event events[BATCH];
	bool going = true;

	probe_sessions(gateway);
	if (gateway->next_accept && adv_now_ns() >= gateway->next_accept)
		accept_tcp_clients(gateway);

	bool worked = adverb_poll(gateway->loop, BATCH) || gateway->due_count;

	serve_sessions(gateway);

	bool idle =
		!keeps_looking(gateway, worked) && !gateway->due_count && adverb_arm(gateway->loop);
	int count = epoll_wait(gateway->epoll, events, BATCH, idle ? patience_ms(gateway) : 0);

	for (int i = 0; i < count; i++) {
		void *source = events[i].data.ptr;

		if (source == &gateway->signals)
			going = take_signal(gateway);
		else if (source == &gateway->listener)
			accept_tcp_clients(gateway);
		else if (source != &gateway->loop)
			adv_session_notice(source, events[i].events);
	}
	return going;
}

/* Nothing was acknowledged here, so nothing needs to be finished. */
static void stop(struct adv_gateway *gateway)
{
	struct adv_session *session;

	TAILQ_FOREACH(session, &gateway->sessions, link)
		adv_session_end(session, NULL, 0);
	serve_sessions(gateway);
	if (gateway->loop)
		adverb_loop_free(gateway->loop);
	close(gateway->listener);
	close(gateway->signals);
	close(gateway->epoll);
}

bool adv_gateway_run(const struct adv_gateway_settings *settings)
{
	struct adv_gateway gateway = {
		.settings = settings, .epoll = -1, .signals = -1, .listener = -1
	};

	TAILQ_INIT(&gateway.sessions);
	TAILQ_INIT(&gateway.due);

	bool started = start(&gateway);

	while (started && take_turn(&gateway))
		continue;
	stop(&gateway);
	return started;
}
