/* The device's files through each of libc's ways in, old and fortified names included. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "unit.h"

#define DEVICE "/sys/class/infiniband/adverb0"
#define STATE DEVICE "/ports/1/state"
#define DRIVER DEVICE "/device/driver"
#define RDMA_CM "/dev/infiniband/rdma_cm"

#if defined(__x86_64__)
#define STAT_VERSION 1
#else
#define STAT_VERSION 0
#endif

/* Calls a function by its symbol, whatever the headers would turn the name into. */
#define CALL(name, types, ...) ((int(*) types)dlsym(RTLD_DEFAULT, name))(__VA_ARGS__)

static void assert_reads_state(int fd)
{
	char text[32] = "";

	assert_true(read(fd, text, sizeof(text) - 1) > 0);
	assert_string_equal(text, "4: ACTIVE\n");
	assert_fails(write(fd, "x", 1), EPERM);
	assert_int_equal(close(fd), 0);
}

CASE(open_family)
{
	static const char *const plain[] = { "open", "open64", "__open_2", "__open64_2" };
	static const char *const at[] = { "openat", "openat64", "__openat_2", "__openat64_2" };
	int directory = open(DEVICE "/ports", O_RDONLY | O_DIRECTORY);

	for (size_t i = 0; i < ADV_COUNT(plain); i++) {
		assert_reads_state(CALL(plain[i], (const char *, int, ...), STATE, O_RDONLY));
		assert_reads_state(
			CALL(at[i], (int, const char *, int, ...), directory, "1/state", O_RDONLY));
	}
	close(directory);
}

CASE(open_refusals)
{
	assert_fails(open(STATE, O_WRONLY), EACCES);
	assert_fails(open(STATE, O_RDONLY | O_DIRECTORY), ENOTDIR);
	assert_fails(open(STATE "/", O_RDONLY), ENOTDIR);
	assert_fails(open(DEVICE, O_RDWR), EISDIR);
	assert_fails(open(DEVICE "/ports/2", O_RDONLY), ENOENT);
	assert_fails(open(DRIVER, O_RDONLY | O_NOFOLLOW), ELOOP);
	assert_fails(CALL("open", (const char *, int, ...), NULL, O_RDONLY), EFAULT);
}

CASE(streams)
{
	char line[32];
	FILE *stream = fopen(STATE, "re");

	assert_non_null(stream);
	assert_string_equal(fgets(line, sizeof(line), stream), "4: ACTIVE\n");
	assert_int_equal(fcntl(fileno(stream), F_GETFD), FD_CLOEXEC);
	fclose(stream);
	assert_null(fopen64(STATE, "w"));
	assert_int_equal(errno, EACCES);
}

/* Clears @status, so that the next call has to fill it again. */
static void assert_type(int result, struct stat *status, mode_t type)
{
	assert_int_equal(result, 0);
	assert_int_equal(status->st_mode & S_IFMT, type);
	status->st_mode = 0;
}

CASE(stat_family)
{
	static const struct {
		const char *stat, *lstat, *fstat, *fstatat;
	} current[] = { { "stat", "lstat", "fstat", "fstatat" },
			{ "stat64", "lstat64", "fstat64", "fstatat64" } },
	  old[] = { { "__xstat", "__lxstat", "__fxstat", "__fxstatat" },
		    { "__xstat64", "__lxstat64", "__fxstat64", "__fxstatat64" } };
	int channel = open(RDMA_CM, O_RDWR);
	struct stat s;

	for (size_t i = 0; i < ADV_COUNT(current); i++) {
		assert_type(CALL(current[i].stat, (const char *, void *), RDMA_CM, &s), &s,
			    S_IFCHR);
		assert_type(CALL(current[i].lstat, (const char *, void *), DRIVER, &s), &s,
			    S_IFLNK);
		assert_type(CALL(current[i].fstat, (int, void *), channel, &s), &s, S_IFCHR);
		assert_type(CALL(current[i].fstatat, (int, const char *, void *, int), -1, DEVICE,
				 &s, 0),
			    &s, S_IFDIR);
		assert_type(CALL(old[i].stat, (int, const char *, void *), STAT_VERSION, STATE, &s),
			    &s, S_IFREG);
		assert_type(CALL(old[i].lstat, (int, const char *, void *), STAT_VERSION, "/", &s),
			    &s, S_IFDIR);
		assert_type(CALL(old[i].fstat, (int, int, void *), STAT_VERSION, channel, &s), &s,
			    S_IFCHR);
		assert_type(CALL(old[i].fstatat, (int, int, const char *, void *, int),
				 STAT_VERSION, -1, DEVICE, &s, 0),
			    &s, S_IFDIR);
	}
	close(channel);
}

CASE(descriptor_and_path_name_the_same_file)
{
	int fd = open(DEVICE "/./ports/..//", O_RDONLY);
	int copy = dup(fd);
	struct statx by_path;
	struct stat by_fd;

	close(fd);
	assert_int_equal(statx(AT_FDCWD, DEVICE, 0, STATX_BASIC_STATS, &by_path), 0);
	assert_int_equal(fstat(copy, &by_fd), 0);
	assert_int_equal(by_fd.st_ino, by_path.stx_ino);
	assert_int_equal(by_fd.st_mode, by_path.stx_mode);
	close(copy);
}

CASE(permissions)
{
	assert_int_equal(access("/dev/infiniband/uverbs0", R_OK | W_OK), 0);
	assert_int_equal(eaccess(STATE, R_OK), 0);
	assert_fails(euidaccess(STATE, W_OK), EACCES);
	assert_fails(faccessat(AT_FDCWD, STATE, X_OK, 0), EACCES);
	assert_fails(access("/dev/infiniband/uverbs1", F_OK), ENOENT);
}

CASE(links_and_real_paths)
{
	char path[PATH_MAX] = "";
	char *allocated = realpath(DEVICE "/ports/../device/", NULL);

	assert_string_equal(allocated, DEVICE "/device");
	free(allocated);
	assert_int_equal(readlink(DRIVER, path, 3), 3);
	assert_string_equal(path, "../");
	assert_fails(readlinkat(AT_FDCWD, DEVICE, path, sizeof(path)), EINVAL);
	assert_string_equal(realpath(STATE, path), STATE);
	assert_null(realpath(DEVICE "/missing", path));
}

CASE(directory_streams)
{
	DIR *directory = opendir("/dev/infiniband");

	assert_non_null(directory);
	assert_string_equal(readdir(directory)->d_name, ".");
	assert_string_equal(readdir(directory)->d_name, "..");

	long position = telldir(directory);

	assert_string_equal(readdir(directory)->d_name, "rdma_cm");
	assert_int_equal(readdir64(directory)->d_type, DT_CHR);
	assert_null(readdir(directory));
	seekdir(directory, position);
	assert_string_equal(readdir(directory)->d_name, "rdma_cm");
	rewinddir(directory);
	assert_string_equal(readdir(directory)->d_name, ".");
	assert_int_equal(faccessat(dirfd(directory), "uverbs0", F_OK, 0), 0);
	assert_int_equal(closedir(directory), 0);
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

CASE(scanning_filters_and_sorts)
{
	struct dirent **entries;
	int count = scandir(DEVICE "/ports/1/gids", &entries, is_visible, alphasort);

	assert_true(count > 10);
	assert_string_equal(entries[0]->d_name, "0");
	assert_string_equal(entries[2]->d_name, "10");
	while (count)
		free(entries[--count]);
	free(entries);
}

/* A command that is too short to have a header: only an event channel answers EINVAL. */
static void assert_is_channel(int fd)
{
	assert_fails(write(fd, "x", 1), EINVAL);
}

static void assert_number_is_free_of_channel(int fd)
{
	int null = open("/dev/null", O_WRONLY);

	assert_int_equal(null, fd);
	assert_int_equal(write(null, "x", 1), 1);
	close(null);
}

CASE(closed_channel_gives_up_its_number)
{
	int fd = open(RDMA_CM, O_RDWR);

	assert_is_channel(fd);
	assert_int_equal(close(fd), 0);
	assert_number_is_free_of_channel(fd);

	fd = open(RDMA_CM, O_RDWR);
	assert_int_equal(close_range(fd, fd, 0), 0);
	assert_number_is_free_of_channel(fd);

	fd = open(RDMA_CM, O_RDWR);
	assert_fails(dup2(-1, fd), EBADF);
	assert_is_channel(fd);
	assert_int_equal(dup2(STDERR_FILENO, fd), fd);
	assert_int_equal(write(fd, "", 0), 0);
	close(fd);
}

/* Python's subprocess module does this. */
CASE(vfork_child_closes_only_its_own_copy)
{
	int fd = open(RDMA_CM, O_RDWR);
	int status;
	/* NOLINTBEGIN(clang-analyzer-*fork) */
	pid_t child = vfork();

	if (child == 0)
		_exit(close(fd));
	/* NOLINTEND(clang-analyzer-*fork) */
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_is_channel(fd);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(open_family),
		cmocka_unit_test(open_refusals),
		cmocka_unit_test(streams),
		cmocka_unit_test(stat_family),
		cmocka_unit_test(descriptor_and_path_name_the_same_file),
		cmocka_unit_test(permissions),
		cmocka_unit_test(links_and_real_paths),
		cmocka_unit_test(directory_streams),
		cmocka_unit_test(scanning_filters_and_sorts),
		cmocka_unit_test(closed_channel_gives_up_its_number),
		cmocka_unit_test(vfork_child_closes_only_its_own_copy),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
