/* SPDX-License-Identifier: BSD-3-Clause */
#include "run_check.h"

#include <fcntl.h>
#include <gelf.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <linux/binfmts.h>

#include "program.h"

/* Linux's limit on scripts whose interpreter is a script (fs/exec.c, exec_binprm()). */
constexpr int INTERPRETER_DEPTH_MAX = 5;

/* The search of execvp(3). */
static bool program_find_path(const char *command, char path[PATH_MAX])
{
	const char *directories = getenv("PATH") ?: "/bin:/usr/bin";

	if (strchr(command, '/'))
		directories = "";
	for (;; directories++) {
		const int length = (int)strcspn(directories, ":");
		struct stat status;

		snprintf(path, PATH_MAX, "%.*s%s%s", length, directories, length ? "/" : "",
			 command);
		if (eaccess(path, X_OK) == 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode))
			return true;
		directories += length;
		if (!*directories)
			return false;
	}
}

/* If `path` is a script, replaces it by its interpreter's and returns true. */
static bool program_select_interpreter(char path[PATH_MAX])
{
	char line[BINPRM_BUF_SIZE] = "";
	FILE *file = fopen(path, "re");
	bool is_script;

	if (!file)
		return false;
	is_script = fgets(line, sizeof(line), file) && sscanf(line, "#! %s", path) == 1;
	fclose(file);
	return is_script;
}

/* In secure-execution mode, ld.so(8) ignores LD_PRELOAD and LD_LIBRARY_PATH. */
static const char *program_check_privileges(const char *path)
{
	struct statvfs file_system;
	struct stat status;

	if (stat(path, &status) || statvfs(path, &file_system) || file_system.f_flag & ST_NOSUID)
		return nullptr;
	if (getuid() != 0 && getxattr(path, "security.capability", nullptr, 0) > 0)
		return "has file capabilities";
	if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
		return nullptr;
	if (status.st_mode & S_ISUID && status.st_uid != getuid())
		return "is set-user-ID";
	if (status.st_mode & S_ISGID && status.st_mode & S_IXGRP && status.st_gid != getgid())
		return "is set-group-ID";
	return nullptr;
}

/* The dynamic linker has no interpreter either, but it has a soname. */
static bool elf_has_soname(Elf *elf, const GElf_Phdr *dynamic)
{
	Elf_Data *data =
		elf_getdata_rawchunk(elf, (int64_t)dynamic->p_offset, dynamic->p_filesz, ELF_T_DYN);
	GElf_Dyn entry;

	for (int i = 0; data && gelf_getdyn(data, i, &entry); i++) {
		if (entry.d_tag == DT_SONAME)
			return true;
	}
	return false;
}

static bool elf_is_dynamic(Elf *elf)
{
	GElf_Phdr header;

	for (int i = 0; gelf_getphdr(elf, i, &header); i++) {
		if (header.p_type == PT_INTERP ||
		    (header.p_type == PT_DYNAMIC && elf_has_soname(elf, &header)))
			return true;
	}
	return false;
}

/*
 * Looks for the messages of libibverbs/init.c, which survive stripping. The text is matched in two
 * parts so that this program does not contain it.
 */
static bool elf_data_has_libibverbs(const Elf_Data *data)
{
	static const char prefix[] = "libibverbs: ", message[] = "Warning: couldn't";
	const char *end = (const char *)data->d_buf + data->d_size;

	for (const char *text = data->d_buf;
	     (text = memmem(text, (size_t)(end - text), prefix, strlen(prefix)));) {
		text += strlen(prefix);
		if ((size_t)(end - text) >= strlen(message) &&
		    memcmp(text, message, strlen(message)) == 0)
			return true;
	}
	return false;
}

static bool elf_has_libibverbs(Elf *elf)
{
	size_t names_index;

	if (elf_getshdrstrndx(elf, &names_index))
		return false;
	for (Elf_Scn *section = nullptr; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		const char *name = gelf_getshdr(section, &header)
					   ? elf_strptr(elf, names_index, header.sh_name)
					   : nullptr;
		const Elf_Data *data = name && strcmp(name, ".rodata") == 0
					       ? elf_rawdata(section, nullptr)
					       : nullptr;

		if (data && data->d_buf)
			return elf_data_has_libibverbs(data);
	}
	return false;
}

static const char *elf_check_linkage(Elf *elf)
{
	if (elf_kind(elf) != ELF_K_ELF)
		return nullptr;
	if (gelf_getclass(elf) != ELFCLASS64)
		return "is a 32-bit program";
	if (!elf_is_dynamic(elf))
		return "is statically linked";
	return elf_has_libibverbs(elf) ? "has libibverbs linked statically" : nullptr;
}

static const char *program_check_linkage(const char *path)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC);
	const char *reason;
	Elf *elf;

	if (fd < 0)
		return nullptr;
	elf_version(EV_CURRENT);
	elf = elf_begin(fd, ELF_C_READ_MMAP, nullptr);
	reason = elf_check_linkage(elf);
	elf_end(elf);
	close(fd);
	return reason;
}

void run_check_program(const char *command)
{
	char path[PATH_MAX];
	const char *reason;

	if (!program_find_path(command, path))
		return;
	for (int depth = 0; depth < INTERPRETER_DEPTH_MAX; depth++) {
		if (!program_select_interpreter(path))
			break;
	}
	reason = program_check_privileges(path) ?: program_check_linkage(path);
	if (reason)
		print_error(0,
			    "warning: %s %s, so it cannot load the shim and sees no rdmanic device",
			    path, reason);
}
