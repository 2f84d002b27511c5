/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded by `rdmanic run`, for programs that look for devices in /dev and /sys. Interposes each
 * libc function that reads a file by its path, because they call each other directly.
 */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "interpose.h"
#include "path_map.h"

/*
 * Defines paths_get_next_NAME(), and calls it at load time. dlsym() is not async-signal-safe,
 * clears the result of dlerror(), and waits for a dlopen() in another thread.
 */
#define DEFINE_GET_NEXT(type, name, lookup)                                                        \
	static type *paths_get_next_##name(void)                                                   \
	{                                                                                          \
		return NEXT_CACHED(type, lookup);                                                  \
	}                                                                                          \
	[[gnu::constructor]] static void paths_resolve_##name(void)                                \
	{                                                                                          \
		paths_get_next_##name();                                                           \
	}

/*
 * Begins the definition of the symbol `name`, whatever libc's headers declare for it. Structures
 * are passed through as void pointers, so one definition serves a function and its large-file
 * variant.
 */
#define INTERPOSE(type, name, parameters)                                                          \
	type interpose_##name parameters __asm__(#name);                                           \
	DEFINE_GET_NEXT(typeof(interpose_##name), name, dlsym(RTLD_NEXT, #name))                   \
	type interpose_##name parameters
#define NEXT_INTERPOSED(name) paths_get_next_##name()

/* `arguments` uses MAP() or MAP_AT() in place of the parameter `path`. */
#define INTERPOSE_MAPPED(type, name, parameters, arguments)                                        \
	INTERPOSE(type, name, parameters)                                                          \
	{                                                                                          \
		struct path_mapping mapping;                                                       \
                                                                                                   \
		return NEXT_INTERPOSED(name) arguments;                                            \
	}
#define MAP() path_map(AT_FDCWD, path, &mapping)
#define MAP_AT() directory_fd, path_map(directory_fd, path, &mapping)

/* __xstat() and the like are what binaries built for glibc 2.32 and earlier call. */
#define INTERPOSE_QUERIES(suffix)                                                                  \
	INTERPOSE_MAPPED(int, stat##suffix, (const char *path, void *buf), (MAP(), buf))           \
	INTERPOSE_MAPPED(int, lstat##suffix, (const char *path, void *buf), (MAP(), buf))          \
	INTERPOSE_MAPPED(int, statfs##suffix, (const char *path, void *buf), (MAP(), buf))         \
	INTERPOSE_MAPPED(int, statvfs##suffix, (const char *path, void *buf), (MAP(), buf))        \
	INTERPOSE_MAPPED(int, fstatat##suffix,                                                     \
			 (int directory_fd, const char *path, void *buf, int flags),               \
			 (MAP_AT(), buf, flags))                                                   \
	INTERPOSE_MAPPED(int, __xstat##suffix, (int version, const char *path, void *buf),         \
			 (version, MAP(), buf))                                                    \
	INTERPOSE_MAPPED(int, __lxstat##suffix, (int version, const char *path, void *buf),        \
			 (version, MAP(), buf))                                                    \
	INTERPOSE_MAPPED(int, __fxstatat##suffix,                                                  \
			 (int version, int directory_fd, const char *path, void *buf, int flags),  \
			 (version, MAP_AT(), buf, flags))                                          \
	INTERPOSE_MAPPED(int, scandir##suffix,                                                     \
			 (const char *path, void *list, void *filter, void *compare),              \
			 (MAP(), list, filter, compare))                                           \
	INTERPOSE_MAPPED(                                                                          \
		int, scandirat##suffix,                                                            \
		(int directory_fd, const char *path, void *list, void *filter, void *compare),     \
		(MAP_AT(), list, filter, compare))                                                 \
	INTERPOSE_MAPPED(int, ftw##suffix, (const char *path, void *visit, int fd_count),          \
			 (MAP(), visit, fd_count))                                                 \
	INTERPOSE_MAPPED(int, nftw##suffix,                                                        \
			 (const char *path, void *visit, int fd_count, int flags),                 \
			 (MAP(), visit, fd_count, flags))

INTERPOSE_QUERIES()
INTERPOSE_QUERIES(64)
INTERPOSE_MAPPED(int, statx,
		 (int directory_fd, const char *path, int flags, unsigned int mask, void *buf),
		 (MAP_AT(), flags, mask, buf))
INTERPOSE_MAPPED(int, access, (const char *path, int mode), (MAP(), mode))
INTERPOSE_MAPPED(int, eaccess, (const char *path, int mode), (MAP(), mode))
INTERPOSE_MAPPED(int, euidaccess, (const char *path, int mode), (MAP(), mode))
INTERPOSE_MAPPED(int, faccessat, (int directory_fd, const char *path, int mode, int flags),
		 (MAP_AT(), mode, flags))
INTERPOSE_MAPPED(int, chdir, (const char *path), (MAP()))
INTERPOSE_MAPPED(DIR *, opendir, (const char *path), (MAP()))
INTERPOSE_MAPPED(long, pathconf, (const char *path, int name), (MAP(), name))
INTERPOSE_MAPPED(ssize_t, readlink, (const char *path, char *buf, size_t size), (MAP(), buf, size))
INTERPOSE_MAPPED(ssize_t, readlinkat, (int directory_fd, const char *path, char *buf, size_t size),
		 (MAP_AT(), buf, size))
INTERPOSE_MAPPED(ssize_t, __readlink_chk,
		 (const char *path, char *buf, size_t size, size_t capacity),
		 (MAP(), buf, size, capacity))
INTERPOSE_MAPPED(ssize_t, __readlinkat_chk,
		 (int directory_fd, const char *path, char *buf, size_t size, size_t capacity),
		 (MAP_AT(), buf, size, capacity))
INTERPOSE_MAPPED(ssize_t, getxattr, (const char *path, const char *name, void *buf, size_t size),
		 (MAP(), name, buf, size))
INTERPOSE_MAPPED(ssize_t, lgetxattr, (const char *path, const char *name, void *buf, size_t size),
		 (MAP(), name, buf, size))
INTERPOSE_MAPPED(ssize_t, listxattr, (const char *path, char *buf, size_t size), (MAP(), buf, size))
INTERPOSE_MAPPED(ssize_t, llistxattr, (const char *path, char *buf, size_t size),
		 (MAP(), buf, size))

static int paths_finish_open(const struct path_mapping *mapping, int fd)
{
	if (fd < 0 || mapping->type != SYSFS_ATTRIBUTE || path_fill_attribute(mapping, fd))
		return fd;
	close(fd);
	return -1;
}

static FILE *paths_finish_fopen(const struct path_mapping *mapping, FILE *file)
{
	if (!file || mapping->type != SYSFS_ATTRIBUTE || path_fill_attribute(mapping, fileno(file)))
		return file;
	fclose(file);
	return nullptr;
}

/* An emulated file is its own canonical path. `result` is `buffer`, or allocated if that is null.
 */
static char *paths_finish_realpath(const struct path_mapping *mapping, char *buffer, char *result)
{
	if (!result || mapping->type == SYSFS_ABSENT || mapping->type == SYSFS_KERNEL_FILE)
		return result;
	if (buffer)
		return memcpy(buffer, mapping->normalized, strlen(mapping->normalized) + 1);
	free(result);
	return strdup(mapping->normalized);
}

/* Like INTERPOSE_MAPPED(), for a result that the function `finish` replaces. */
#define INTERPOSE_FINISHED(type, name, parameters, arguments, finish, ...)                         \
	INTERPOSE(type, name, parameters)                                                          \
	{                                                                                          \
		struct path_mapping mapping;                                                       \
                                                                                                   \
		return finish(&mapping,                                                            \
			      __VA_OPT__(__VA_ARGS__, ) NEXT_INTERPOSED(name) arguments);          \
	}

#define GET_MODE_ARGUMENT(flags)                                                                   \
	({                                                                                         \
		mode_t mode = 0;                                                                   \
		va_list args;                                                                      \
                                                                                                   \
		va_start(args);                                                                    \
		if (((flags) & O_CREAT) || ((flags) & O_TMPFILE) == O_TMPFILE)                     \
			mode = va_arg(args, mode_t);                                               \
		va_end(args);                                                                      \
		mode;                                                                              \
	})

/* __open_2() and __openat_2() are what _FORTIFY_SOURCE calls. */
#define INTERPOSE_OPENS(suffix)                                                                    \
	INTERPOSE_FINISHED(int, open##suffix, (const char *path, int flags, ...),                  \
			   (MAP(), flags, GET_MODE_ARGUMENT(flags)), paths_finish_open)            \
	INTERPOSE_FINISHED(int, openat##suffix,                                                    \
			   (int directory_fd, const char *path, int flags, ...),                   \
			   (MAP_AT(), flags, GET_MODE_ARGUMENT(flags)), paths_finish_open)         \
	INTERPOSE_FINISHED(int, __open##suffix##_2, (const char *path, int flags), (MAP(), flags), \
			   paths_finish_open)                                                      \
	INTERPOSE_FINISHED(int, __openat##suffix##_2,                                              \
			   (int directory_fd, const char *path, int flags), (MAP_AT(), flags),     \
			   paths_finish_open)                                                      \
	INTERPOSE_FINISHED(FILE *, fopen##suffix, (const char *path, const char *mode),            \
			   (MAP(), mode), paths_finish_fopen)                                      \
	INTERPOSE_FINISHED(FILE *, freopen##suffix,                                                \
			   (const char *path, const char *mode, FILE *file), (MAP(), mode, file),  \
			   paths_finish_fopen)

INTERPOSE_OPENS()
INTERPOSE_OPENS(64)
INTERPOSE_FINISHED(char *, realpath, (const char *path, char *buffer), (MAP(), buffer),
		   paths_finish_realpath, buffer)
INTERPOSE_FINISHED(char *, __realpath_chk, (const char *path, char *buffer, size_t capacity),
		   (MAP(), buffer, capacity), paths_finish_realpath, buffer)
INTERPOSE_FINISHED(char *, canonicalize_file_name, (const char *path), (MAP()),
		   paths_finish_realpath, nullptr)

INTERPOSE(char *, getcwd, (char *buffer, size_t size))
{
	return path_unmap(NEXT_INTERPOSED(getcwd)(buffer, size));
}

INTERPOSE(char *, __getcwd_chk, (char *buffer, size_t size, size_t capacity))
{
	return path_unmap(NEXT_INTERPOSED(__getcwd_chk)(buffer, size, capacity));
}

/* fts_open() copies the paths. */
static FTS *paths_open_fts(typeof(fts_open) *next, char *const *paths, int options,
			   int (*compare)(const FTSENT **, const FTSENT **))
{
	struct path_mapping *mappings;
	bool may_be_emulated = false;
	const char **mapped_paths;
	FTS *fts = nullptr;
	size_t count = 0;

	for (; paths[count]; count++)
		may_be_emulated |= path_may_be_emulated(paths[count]);
	if (!may_be_emulated)
		return next(paths, options, compare);
	mappings = calloc(count, sizeof(*mappings));
	mapped_paths = (const char **)calloc(count + 1, sizeof(*mapped_paths));
	if (mappings && mapped_paths) {
		for (size_t i = 0; i < count; i++)
			mapped_paths[i] = path_map(AT_FDCWD, paths[i], &mappings[i]);
		fts = next((char *const *)mapped_paths, options, compare);
	}
	free((void *)mapped_paths);
	free(mappings);
	return fts;
}

#define INTERPOSE_FTS_OPEN(name)                                                                   \
	INTERPOSE(FTS *, name,                                                                     \
		  (char *const *paths, int options,                                                \
		   int (*compare)(const FTSENT **, const FTSENT **)))                              \
	{                                                                                          \
		return paths_open_fts(NEXT_INTERPOSED(name), paths, options, compare);             \
	}

INTERPOSE_FTS_OPEN(fts_open)
INTERPOSE_FTS_OPEN(fts64_open)

static void *paths_open_directory(const char *path)
{
	return opendir(path);
}

static struct dirent *paths_read_directory(void *directory)
{
	return readdir(directory);
}

static void paths_close_directory(void *directory)
{
	closedir(directory);
}

static int paths_expand_pattern(typeof(glob) *next, const char *pattern, int flags,
				int (*on_error)(const char *, int), glob_t *result)
{
	int status;

	if (flags & GLOB_ALTDIRFUNC || !path_may_be_emulated(pattern))
		return next(pattern, flags, on_error, result);
	result->gl_opendir = paths_open_directory;
	result->gl_readdir = paths_read_directory;
	result->gl_closedir = paths_close_directory;
	result->gl_stat = stat;
	result->gl_lstat = lstat;
	status = next(pattern, flags | GLOB_ALTDIRFUNC, on_error, result);
	result->gl_flags &= ~GLOB_ALTDIRFUNC;
	return status;
}

/* Each version is interposed separately, because callers of the first may leave gl_lstat unset. */
#define INTERPOSE_GLOB(function, separator, version)                                               \
	typeof(glob) function;                                                                     \
	DEFINE_GET_NEXT(typeof(glob), function, dlvsym(RTLD_NEXT, "glob", version))                \
	int function(const char *pattern, int flags, int (*on_error)(const char *, int),           \
		     glob_t *result)                                                               \
	{                                                                                          \
		return paths_expand_pattern(NEXT_INTERPOSED(function), pattern, flags, on_error,   \
					    result);                                               \
	}                                                                                          \
	__asm__(".symver " #function ", glob" separator version "\n"                               \
		".symver " #function ", glob64" separator version ", remove");

INTERPOSE_GLOB(interpose_first_glob, "@", "GLIBC_2.2.5")
INTERPOSE_GLOB(interpose_current_glob, "@@", "GLIBC_2.27")
