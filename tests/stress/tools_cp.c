/*
 * A small copy, whose victim is the command or one of the ends. It must be whole or fail with the
 * cause, and each name in the target must hold all of the old contents or all of the new.
 */
#include <fcntl.h>
#include <ftw.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "local/process.h"
#include "stress/tools.h"

enum {
	SIZE = 70000, /* Enough for the ends to check what is there */
	MODE = 0640,
	TIME = 1000000000,
	OLD = 1,
	NEW = 2,
};

static struct copy {
	const char *paths[3];
	bool command_is_victim; /* Or else the end on "far" */
} copy;

static bool is_from_pipe(void)
{
	return strcmp(copy.paths[0], "-") == 0;
}

static void put_file(const char *path, uint32_t seed)
{
	static char bytes[SIZE];
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, MODE);

	fill(bytes, SIZE, seed);
	expect(write(fd, bytes, SIZE) == SIZE);
	expect_ok(fchmod(fd, MODE) || futimens(fd, (struct timespec[]){ { TIME }, { TIME } }));
	close(fd);
}

static bool holds(const char *path, uint32_t seed)
{
	static char bytes[SIZE + 1], expected[SIZE];
	int fd = open(path, O_RDONLY);
	struct stat status;

	fill(expected, SIZE, seed);

	bool same = read(fd, bytes, sizeof(bytes)) == SIZE && memcmp(bytes, expected, SIZE) == 0 &&
		    fstat(fd, &status) == 0 && status.st_mode == (S_IFREG | MODE) &&
		    (status.st_mtime == TIME || is_from_pipe());

	close(fd);
	return same;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status;
	(void)type;
	(void)place;
	return remove(path);
}

static void make_anew(const char *directory, const char *file, uint32_t seed)
{
	nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	expect_ok(mkdir(directory, 0700));
	put_file(file, seed);
}

static void make_sources(const char *directory)
{
	expect_ok(mkdir(directory, 0700) || chdir(directory) || mkdir("links", 0700));
	make_anew("from", "from/file", NEW);
	make_anew("from/tree", "from/tree/file", NEW);
	expect_ok(symlink("file", "from/tree/link"));
	expect_ok(utimensat(AT_FDCWD, "from/tree/link", (struct timespec[]){ { TIME }, { TIME } },
			    AT_SYMLINK_NOFOLLOW));
	expect_ok(symlink("to/file", "pointer") || symlink("../to/file", "links/file"));
}

static bool has_link(void)
{
	struct stat link;

	return lstat("to/tree/link", &link) == 0 && S_ISLNK(link.st_mode) && link.st_mtime == TIME;
}

static void expect_summary(void)
{
	json_t *summary = json_load_file("summary", 0, NULL);
	int ok, bytes, files, directories, links, encrypted;

	expect_ok(json_unpack(summary, "{sb si si si si s[{sb}!] s[!]}", "ok", &ok, "bytes", &bytes,
			      "files", &files, "directories", &directories, "links", &links,
			      "routes", "encrypted", &encrypted, "errors"));
	expect(ok && encrypted && json_object_size(summary) == 12);
	if (is_from_pipe())
		expect(bytes == SIZE && files == 1 && directories == 0 && links == 0);
	else
		expect(bytes == 2 * SIZE && files == 2 && directories == 1 && links == 1);
	json_decref(summary);
}

static void be_command(void *log)
{
	const char *adverb = getenv("ADVERB");

	choose_victim(copy.command_is_victim);
	expect_ok(setenv("NO_SSH", NO_SSH, true));
	expect(freopen("from/file", "r", stdin) && freopen("summary", "w", stdout) && adverb);
	dup2(*(int *)log, STDERR_FILENO);
	execl(adverb, adverb, "cp", "--json", "-r", "--remote-adverb", adverb, "-e",
	      copy.command_is_victim ? "\"$NO_SSH\"" : AS_VICTIM "\"$NO_SSH\"", copy.paths[0],
	      copy.paths[1], copy.paths[2], NULL);
	_exit(EXIT_FAILURE);
}

/* Returns the wait status, once the ends have gone too. */
static int run_copy(char *said, size_t room)
{
	int log[2], status;

	make_anew("to", "to/file", OLD);
	expect_ok(pipe2(log, O_CLOEXEC));

	pid_t command = fork_child(be_command, &log[1]);

	close(log[1]);
	for (ssize_t got = 1; got > 0; said += got, room -= got) {
		await_events(&(struct pollfd){ log[0], POLLIN }, 1);
		got = read(log[0], said, room - 1);
		expect(got >= 0);
		said[got] = '\0';
	}
	close(log[0]);
	expect(waitpid(command, &status, 0) == command);
	return status;
}

static bool try_copy(void)
{
	char said[16 * KIB];
	int status = run_copy(said, sizeof(said));

	expect(holds("to/file", NEW) || (status && holds("to/file", OLD)));
	if (access("to/tree", F_OK) == 0)
		expect(holds("to/tree/file", NEW) && holds("to/tree/link", NEW));
	if (status) {
		if (!WIFEXITED(status))
			fail_test("signal %d ends the command, after:\n%s", WTERMSIG(status), said);
		expect_cause(said);
	} else {
		expect(has_link() || is_from_pipe());
		expect_summary();
	}
	return status;
}

/* No failure may get a copy past the check that stops it. */
static bool try_refusal(void)
{
	char said[16 * KIB];

	expect(run_copy(said, sizeof(said)) && holds("to/file", OLD));
	if (strstr(said, "is the source itself") || strstr(said, "a link to itself"))
		return false;
	expect_cause(said);
	return true;
}

#define TRY(name, trial, ...)                        \
	SOLO_TEST(name)                              \
	{                                            \
		copy = (struct copy){ __VA_ARGS__ }; \
		make_sources(#name);                 \
		fail_each_call_of(trial);            \
	}

TRY(cp_command, try_copy, { "far:from/*", "to" }, .command_is_victim = true)
TRY(cp_sender, try_copy, { "far:from/*", "to" })
TRY(cp_receiver, try_copy, { "from/file", "from/tree", "far:to" })
TRY(cp_receiver_of_pipe, try_copy, { "-", "far:pointer" })
TRY(cp_receiver_of_link_to_itself, try_refusal, { "links/file", "far:to" })
