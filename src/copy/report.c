/* Words go to stderr, since stdout may be the target. Whatever an end has said is made printable.
 */
#include "copy/report.h"

#include <adverb/adverb.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "copy/text.h"

#define ERASE_LINE "\r\033[K"
/* The rate on the bar follows about this many seconds. */
#define RATE_MEMORY 2.0

static struct {
	bool quiet, shows_bar, bar_is_drawn, failed;
	FILE *json_file;
	json_t *errors, *routes;
	uint64_t start_ns;
	uint64_t earlier[ADV_CP_COUNTS]; /* Of the pairs of ends before this one */
	uint64_t counts[ADV_CP_COUNTS];

	uint64_t drawn_ns, drawn_bytes;
	double recent_bytes, recent_seconds;
} report;

const char *adv_cp_via_name(enum adv_cp_via via)
{
	static const char *const names[] = { [ADV_CP_VIA_HARDWARE] = "hardware",
					     [ADV_CP_VIA_ROCE] = "roce",
					     [ADV_CP_VIA_IWARP] = "iwarp" };

	return names[via];
}

/* Jansson would leave out of the summary whatever it had no memory for. */
static void *allocate(size_t size)
{
	return adv_cp_allocated(malloc(size));
}

void adv_cp_report_begin(bool quiet, FILE *json)
{
	json_set_alloc_funcs(allocate, free);
	report.quiet = quiet || json;
	report.shows_bar =
		!report.quiet && isatty(STDERR_FILENO) && strcmp(getenv("TERM") ?: "", "dumb") != 0;
	report.json_file = json;
	report.errors = json_array();
	report.routes = json_array();
}

bool adv_cp_report_shows_bar(void)
{
	return report.shows_bar;
}

static void erase_bar(void)
{
	if (report.bar_is_drawn)
		fputs(ERASE_LINE, stderr);
	report.bar_is_drawn = false;
}

void adv_cp_report_text(bool is_problem, const char *host, const char *text)
{
	char *prefix = adv_cp_join(host ?: "", host ? ": " : "");
	char *raw = adv_cp_join(prefix, text), *line = adv_cp_printable(raw);

	erase_bar();
	fprintf(stderr, "adverb: %s\n", line);
	if (is_problem && report.json_file)
		json_array_append_new(report.errors, json_string(line));
	report.failed |= is_problem;
	free(line);
	free(raw);
	free(prefix);
}

static const char *transport_name(uint32_t transport)
{
	if (transport == ADVERB_INFINIBAND)
		return "InfiniBand";
	return transport == ADVERB_ROCE ? "RoCE" : "iWARP";
}

void adv_cp_report_route(const struct adv_cp_route *route)
{
	char *from = adv_cp_printable(route->from.device), *to = adv_cp_printable(route->to.device);
	const char *transport = transport_name(route->from.transport);
	const char *service = route->datagrams ? "UD" : "RC";

	memcpy(report.earlier, report.counts, sizeof(report.earlier));
	if (!report.start_ns)
		report.start_ns = report.drawn_ns = adv_now_ns();
	json_array_append_new(report.routes,
			      json_pack("{ss ss ss ss ss ss sI sb}", "via",
					adv_cp_via_name(route->via), "source_device", from,
					"target_device", to, "address", route->address, "transport",
					transport, "service", service, "mtu",
					(json_int_t)route->from.mtu, "encrypted", route->encrypts));
	erase_bar();
	if (!report.quiet)
		fprintf(stderr, "adverb: copying from %s to %s (%s) at %s: %s, %s, %s.\n", from, to,
			route->via == ADV_CP_VIA_HARDWARE ? "hardware" : "software", route->address,
			transport, service, route->encrypts ? "encrypted" : "not encrypted");
	free(to);
	free(from);
}

static uint64_t bytes_done(void)
{
	const uint64_t *counts = report.counts;

	return counts[ADV_CP_SENT] + counts[ADV_CP_REUSED] + counts[ADV_CP_HOLES];
}

static double seconds_since(uint64_t ns)
{
	return (double)(adv_now_ns() - ns) / (double)ADV_SECOND;
}

static double recent_rate(void)
{
	uint64_t worked = report.counts[ADV_CP_SENT] + report.counts[ADV_CP_REUSED];
	double seconds = seconds_since(report.drawn_ns);
	double kept = RATE_MEMORY / (RATE_MEMORY + seconds);

	report.recent_bytes *= kept;
	report.recent_bytes +=
		worked > report.drawn_bytes ? (double)(worked - report.drawn_bytes) : 0;
	report.recent_seconds = report.recent_seconds * kept + seconds;
	report.drawn_bytes = worked;
	report.drawn_ns = adv_now_ns();
	return report.recent_bytes / report.recent_seconds;
}

static void draw_bar(void)
{
	static const char full[] = "########################################";
	double done = (double)bytes_done(), total = (double)report.counts[ADV_CP_EXPECTED];
	double rate = recent_rate();
	struct winsize terminal = { 0 };
	char figures[160];

	ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal);

	int columns = (terminal.ws_col ?: 80) - 1;

	report.bar_is_drawn = true;
	if (total == 0 || done > total) {
		snprintf(figures, sizeof(figures), "%s  %s/s", adv_cp_amount(done, 1000).text,
			 adv_cp_amount(rate, 1000).text);
		fprintf(stderr, ERASE_LINE "%.*s", columns, figures);
		return;
	}

	int length = snprintf(figures, sizeof(figures), "%3d%% %9s of %s %9s/s %7s left",
			      (int)(100 * done / total), adv_cp_amount(done, 1000).text,
			      adv_cp_amount(total, 1000).text, adv_cp_amount(rate, 1000).text,
			      rate >= 1 ? adv_cp_duration((total - done) / rate).text : "?");
	int width = ADV_MIN(columns - length - (int)strlen("[] "), (int)strlen(full));

	if (width < 5)
		fprintf(stderr, ERASE_LINE "%.*s", columns, figures);
	else
		fprintf(stderr, ERASE_LINE "[%-*.*s] %s", width, (int)(width * done / total), full,
			figures);
}

void adv_cp_report_progress(const uint64_t counts[ADV_CP_COUNTS])
{
	for (size_t i = 0; i < ADV_CP_COUNTS; i++)
		report.counts[i] = report.earlier[i] + counts[i];
	if (report.shows_bar && seconds_since(report.drawn_ns) >= ADV_CP_TICK_MS / 2000.0)
		draw_bar();
}

static void print_count(enum adv_cp_count count, const char *one, const char *several)
{
	uint64_t number = report.counts[count];

	if (number || count == ADV_CP_FILES)
		fprintf(stderr, "%ju %s, ", (uintmax_t)number, number == 1 ? one : several);
}

static void print_amount(enum adv_cp_count count, const char *what)
{
	if (report.counts[count])
		fprintf(stderr, "; %s %s", adv_cp_amount((double)report.counts[count], 1000).text,
			what);
}

static void print_summary(double seconds)
{
	double bytes = (double)bytes_done(), sent = (double)report.counts[ADV_CP_SENT];

	fputs("adverb: copied ", stderr);
	print_count(ADV_CP_FILES, "file", "files");
	print_count(ADV_CP_DIRECTORIES, "directory", "directories");
	print_count(ADV_CP_LINKS, "link", "links");
	fprintf(stderr, "%ju B", (uintmax_t)bytes_done());
	if (bytes >= ADV_KIB)
		fprintf(stderr, " (%s, %s)", adv_cp_amount(bytes, 1000).text,
			adv_cp_amount(bytes, 1024).text);
	fprintf(stderr, " in %.2f s; sent %s at %s/s", seconds, adv_cp_amount(sent, 1000).text,
		adv_cp_amount(sent / seconds, 1000).text);
	print_amount(ADV_CP_REUSED, "already there");
	print_amount(ADV_CP_HOLES, "of holes");
	fputs(".\n", stderr);
}

static bool print_json(double seconds)
{
	static const char *const names[ADV_CP_COUNTS] = {
		[ADV_CP_SENT] = "bytes_sent",	      [ADV_CP_REUSED] = "bytes_reused",
		[ADV_CP_HOLES] = "bytes_in_holes",    [ADV_CP_FILES] = "files",
		[ADV_CP_DIRECTORIES] = "directories", [ADV_CP_LINKS] = "links",
		[ADV_CP_SKIPPED] = "skipped",
	};
	json_t *summary = json_pack("{sb sf sI}", "ok", !report.failed, "seconds", seconds, "bytes",
				    (json_int_t)bytes_done());

	for (size_t i = 0; i < ADV_CP_COUNTS; i++)
		if (names[i])
			json_object_set_new(summary, names[i],
					    json_integer((json_int_t)report.counts[i]));
	json_object_set(summary, "routes", report.routes);
	json_object_set(summary, "errors", report.errors);

	bool printed = json_dumpf(summary, report.json_file, JSON_REAL_PRECISION(6)) == 0 &&
		       fputc('\n', report.json_file) != EOF && fflush(report.json_file) == 0;

	json_decref(summary);
	return printed || adv_cp_fail("cannot write the summary: %m.");
}

bool adv_cp_report_end(bool ended, bool may_resume)
{
	double seconds = report.start_ns ? seconds_since(report.start_ns) : 0;

	report.failed |= !ended;
	erase_bar();
	if (report.json_file)
		print_json(seconds);
	else if (!report.failed && !report.quiet)
		print_summary(seconds);
	else if (report.failed && may_resume && bytes_done())
		fputs("adverb: what has arrived is kept. Run the same command again to resume.\n",
		      stderr);
	json_decref(report.errors);
	json_decref(report.routes);
	return !report.failed;
}
