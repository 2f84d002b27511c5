/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds and reads the emulated files of the device `local` with each kind of libc call. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "verbs_loopback.h"

#define DEVICE "/sys/class/infiniband/rdmanic0"

/* What binaries that were built for glibc 2.17 call. */
int old_stat(int version, const char *path, struct stat *status);
int old_fstatat(int version, int directory_fd, const char *path, struct stat *status, int flags);
typeof(glob) old_glob;
__asm__(".symver old_stat, __xstat@GLIBC_2.2.5\n"
	".symver old_fstatat, __fxstatat@GLIBC_2.4\n"
	".symver old_glob, glob@GLIBC_2.2.5");

static bool file_has_text(FILE *file, const char *expected)
{
	char text[64] = "";
	const bool is_equal =
		file && fgets(text, sizeof(text), file) && strcmp(text, expected) == 0;

	return is_equal && fclose(file) == 0;
}

static void check_attributes(void)
{
	const int port_fd = open(DEVICE "/ports/1", O_RDONLY | O_DIRECTORY);
	const int class_fd = open("/sys/class", O_PATH);
	char byte;
	int fd;

	CHECK(file_has_text(fopen(DEVICE "//ports/./1/../1/state", "r"), "4: ACTIVE\n"));
	CHECK(file_has_text(freopen(DEVICE "/node_type", "r", stdin), "1: CA\n"));
	CHECK(file_has_text(fdopen(openat(port_fd, "gid_attrs/types/1", O_NOFOLLOW), "r"),
			    "RoCE v2\n"));
	CHECK(file_has_text(
		fdopen(openat(class_fd, "infiniband_verbs/uverbs0/ibdev", O_RDONLY), "r"),
		"rdmanic0\n"));
	CHECK(file_has_text(fopen(DEVICE "/device/net/lo/ifindex", "r"), "1\n"));
	CHECK(file_has_text(fopen("/sys/class/infiniband/../net/lo/ifindex", "r"), "1\n"));

	/* NCCL skips an empty GID entry on this error, and fails on any other. */
	CHECK((fd = openat(port_fd, "gid_attrs/types/15", O_RDONLY | O_CLOEXEC)) >= 0);
	CHECK(read(fd, &byte, 1) == -1 && errno == EINVAL);
	CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC);
	CHECK(fcntl(openat(port_fd, "lid", O_RDONLY), F_GETFD) == 0);

	CHECK(openat(port_fd, "gids/16", O_RDONLY) == -1 && errno == ENOENT);
	CHECK(openat(port_fd, "created", O_WRONLY | O_CREAT, 0644) == -1);
	CHECK(openat(port_fd, "lid", O_DIRECTORY) == -1 && errno == ENOTDIR);
	CHECK(access("/sys/class/infiniband/rdmanic1", F_OK) == -1 && errno == ENOENT);
}

static void check_metadata(void)
{
	char *path = realpath(DEVICE "/ports/1/../../device", nullptr);
	char directory[PATH_MAX];
	struct stat status;

	CHECK(path && strcmp(path, DEVICE "/device") == 0);
	free(path);
	CHECK(!lstat("/dev/infiniband/uverbs0", &status) && S_ISCHR(status.st_mode));
	CHECK(!access("/dev/infiniband/rdma_cm", R_OK | W_OK));
	CHECK(!old_stat(1, "/dev/infiniband/uverbs0", &status) && S_ISCHR(status.st_mode));
	CHECK(!old_fstatat(1, AT_FDCWD, DEVICE "/fw_ver", &status, 0) && S_ISREG(status.st_mode));
	CHECK(!chdir(DEVICE "/ports") && getcwd(directory, sizeof(directory)));
	CHECK(strcmp(directory, DEVICE "/ports") == 0);
	CHECK(file_has_text(fopen("1/link_layer", "r"), "Ethernet\n"));
	CHECK(!chdir("/"));
}

static int gid_count;

static int count_gid_file(const char *path, const struct stat *status, int type, struct FTW *ftw)
{
	gid_count += type == FTW_F &&
		     file_has_text(fopen(path, "r"), "0000:0000:0000:0000:0000:ffff:7f00:0001\n");
	return 0;
}

static void check_listings(void)
{
	char *roots[] = { "/sys/class/infiniband_verbs/uverbs0", nullptr };
	FTS *tree = fts_open(roots, FTS_PHYSICAL, nullptr);
	struct dirent **entries;
	int file_count = 0;
	glob_t found;

	CHECK(scandir(DEVICE "/ports/1/gids", &entries, nullptr, versionsort) == 2 + 16);
	CHECK(strcmp(entries[17]->d_name, "15") == 0);
	CHECK(!glob("/sys/class/infiniband/*/device/net/*", 0, nullptr, &found));
	CHECK(!old_glob("/dev/infiniband/uverbs*", GLOB_APPEND, nullptr, &found));
	CHECK(found.gl_pathc == 2 && strcmp(found.gl_pathv[0], DEVICE "/device/net/lo") == 0);
	CHECK(strcmp(found.gl_pathv[1], "/dev/infiniband/uverbs0") == 0);
	CHECK(!nftw(DEVICE "/ports/1/gids", count_gid_file, 4, FTW_PHYS) && gid_count == 1);
	CHECK(tree);
	for (const FTSENT *entry; (entry = fts_read(tree));)
		file_count += entry->fts_info == FTS_F;
	CHECK(file_count == 3);
}

/* An interposer that called dlsym() would clear the error. */
static void check_pending_dlerror(void)
{
	glob_t found;

	CHECK(!dlopen("/absent.so", RTLD_NOW));
	CHECK(!access("/", F_OK) && !glob("/", 0, nullptr, &found));
	CHECK(dlerror());
}

int main(void)
{
	check_pending_dlerror();
	check_attributes();
	check_metadata();
	check_listings();
	puts("passed");
	return 0;
}
