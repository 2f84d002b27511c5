/* SPDX-License-Identifier: BSD-3-Clause */
/* An alias is a file in $XDG_CONFIG_HOME/rdmanic/links that holds its SPEC. */
#include "dev_alias.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cancel.h"
#include "error.h"
#include "monitor.h"
#include "port.h"
#include "text.h"

static bool dev_alias_is_valid(const char *name)
{
	size_t len = 0;

	while (isalnum((unsigned char)name[len]) || (len && name[len] && strchr("_-.", name[len])))
		len++;
	return len > 0 && len < ALIAS_BYTES && !name[len] && !port_is_known_kind(name);
}

static int dev_alias_get_path(const char *name, char path[PATH_MAX])
{
	const char *config = secure_getenv("XDG_CONFIG_HOME");
	const char *home = secure_getenv("HOME");
	bool has_xdg = config && config[0] == '/';

	if (!has_xdg && (!home || !home[0]))
		return set_error(ENOENT,
				 "named devices are kept under $XDG_CONFIG_HOME or $HOME, and "
				 "neither is set");
	if (snprintf(path, PATH_MAX, "%s%s/rdmanic/links/%s", has_xdg ? config : home,
		     has_xdg ? "" : "/.config", name) >= PATH_MAX)
		return set_error(ENAMETOOLONG,
				 "the path of device name '%s' exceeds %d bytes; shorten $%s", name,
				 PATH_MAX - 1, has_xdg ? "XDG_CONFIG_HOME" : "HOME");
	return 0;
}

static int dev_alias_load(const char *name, char spec[SPEC_BYTES])
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	char text[SPEC_BYTES + 1] = "";
	char path[PATH_MAX];
	size_t skip;
	size_t len;
	FILE *file;
	int ret = dev_alias_get_path(name, path);

	if (ret < 0)
		return ret;
	file = fopen(path, "re");
	if (!file)
		return set_error(errno, "cannot read %s: %m", path);
	len = fread(text, 1, SPEC_BYTES, file);
	fclose(file);
	skip = strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0
		       ? strlen(byte_order_mark)
		       : 0;
	if (strlen(text) != len || text_copy_trimmed(spec, SPEC_BYTES, text + skip) < 0 ||
	    !spec[0] || strpbrk(spec, "\r\n"))
		return set_error(EINVAL, "%s must hold one SPEC, as one line of UTF-8", path);
	return 0;
}

int dev_alias_expand(const char *text, char spec[SPEC_BYTES], char alias[ALIAS_BYTES])
{
	const char *options = strchrnul(text, ',');
	char stored[SPEC_BYTES];
	const char *name;
	int ret = text_copy_trimmed(spec, SPEC_BYTES, text);

	alias[0] = '\0';
	if (ret < 0)
		return ret;
	snprintf(stored, sizeof(stored), "%.*s", (int)(options - text), text);
	name = text_trim(stored);
	if (!dev_alias_is_valid(name))
		return 0;
	text_copy_trimmed(alias, ALIAS_BYTES, name);
	ret = dev_alias_load(alias, stored);
	if (ret == -ENOENT) {
		alias[0] = '\0'; /* port_open() then lists the valid kinds */
		return 0;
	}
	if (ret == 0 && snprintf(spec, SPEC_BYTES, "%s%s", stored, options) >= SPEC_BYTES)
		return set_error(EINVAL, "%s and its options are longer than %d characters", alias,
				 SPEC_BYTES - 1);
	return ret;
}

static void dev_alias_make_directories(char *path)
{
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
}

/*
 * Writes a temporary file, then link()s it: no reader sees a partial file, and an existing alias is
 * not overwritten.
 */
static int dev_alias_store(const char *name, const char *spec)
{
	CANCEL_DISABLED();
	char temp_path[PATH_MAX];
	char path[PATH_MAX];
	int ret = dev_alias_get_path(name, path);
	int fd;

	if (ret == 0)
		ret = dev_alias_get_path(".XXXXXX", temp_path);
	if (ret < 0)
		return ret;
	dev_alias_make_directories(temp_path);
	fd = mkstemp(temp_path);
	if (fd < 0)
		return set_error(errno, "cannot write %s: %m", path);
	if (dprintf(fd, "%s\n", spec) < 0 || fsync(fd) < 0 || link(temp_path, path) < 0)
		ret = errno == EEXIST
			      ? set_error(EEXIST,
					  "there is already a device called %s; delete it first",
					  name)
			      : set_error(errno, "cannot write %s: %m", path);
	close(fd);
	unlink(temp_path);
	return ret;
}

int rdmanic_link_add(const char *name, const char *text)
{
	char trimmed[SPEC_BYTES];
	struct spec spec;
	int ret;

	if (!dev_alias_is_valid(name))
		return set_error(EINVAL,
				 "'%.64s' cannot name a device: use up to %d letters, digits, '_', "
				 "'-' and '.', and not a kind such as 'local'",
				 name, ALIAS_BYTES - 1);
	ret = text_copy_trimmed(trimmed, sizeof(trimmed), text);
	if (ret == 0 && strpbrk(trimmed, "\r\n"))
		ret = set_error(EINVAL, "the SPEC for '%s' contains a line break", name);
	if (ret == 0)
		ret = spec_parse(trimmed, &spec);
	if (ret == 0)
		ret = port_check_spec(&spec);
	return ret < 0 ? ret : dev_alias_store(name, trimmed);
}

struct removal {
	const char *alias;
	bool check_only;
	int ret;
};

static void dev_alias_remove_from_device(void *arg, const char *device, const char *unused)
{
	struct removal *removal = arg;
	struct rdmanic_monitor *monitor;

	if (removal->ret < 0)
		return;
	removal->ret = rdmanic_monitor_open(device, &monitor);
	if (removal->ret < 0)
		return;
	removal->ret = monitor_remove_users(monitor, removal->alias, removal->check_only);
	rdmanic_monitor_close(monitor);
}

int rdmanic_link_delete(const char *name)
{
	struct removal removal = { name, true, 0 };
	char path[PATH_MAX];

	if (!dev_alias_is_valid(name) || dev_alias_get_path(name, path) < 0 ||
	    access(path, F_OK) < 0)
		return set_error(ENOENT, "there is no device called '%.64s'", name);
	rdmanic_monitor_list(dev_alias_remove_from_device, &removal);
	if (removal.ret < 0)
		return removal.ret;
	if (unlink(path) < 0)
		return set_error(errno, "cannot remove %s: %m", path);
	removal.check_only = false;
	rdmanic_monitor_list(dev_alias_remove_from_device, &removal);
	return removal.ret;
}

void rdmanic_link_list(rdmanic_text_fn *report, void *arg)
{
	struct dirent **entries;
	char path[PATH_MAX];
	int count =
		dev_alias_get_path("", path) < 0 ? -1 : scandir(path, &entries, nullptr, alphasort);

	for (int i = 0; i < count; i++) {
		char spec[SPEC_BYTES];

		if (dev_alias_is_valid(entries[i]->d_name))
			report(arg, entries[i]->d_name,
			       dev_alias_load(entries[i]->d_name, spec) == 0 ? spec : "");
		free(entries[i]);
	}
	if (count >= 0)
		free((void *)entries);
}
