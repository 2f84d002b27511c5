/* SPDX-License-Identifier: BSD-3-Clause */
#include "report_files.h"

#include <fcntl.h>
#include <unistd.h>

#include "error.h"

int file_check_writable(const char *path)
{
	int fd;

	if (!path)
		return 0;
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (fd >= 0)
		unlink(path);
	else if (errno == EEXIST)
		fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return set_error(errno, "cannot write %s: %m", path);
	close(fd);
	return 0;
}

int file_close_output(FILE *file, const char *path)
{
	int failed = !file || ferror(file);

	if ((file && fclose(file)) || failed)
		return set_error(errno, "cannot write %s: %m", path);
	return 0;
}

int report_files_open(struct report_files *files)
{
	int ret = file_check_writable(files->hdr_path);

	if (ret == 0)
		ret = file_check_writable(files->html_path);
	return ret < 0 ? ret : html_report_open(&files->html);
}

int report_files_add_result(struct report_files *files, const struct latency_result *result)
{
	FILE *file;

	if (files->html_path)
		html_report_add_result(&files->html, result);
	if (!files->hdr_path)
		return 0;
	file = fopen(files->hdr_path, "we");
	if (file)
		latency_result_write_hdr(file, result);
	return file_close_output(file, files->hdr_path);
}

int report_files_close(struct report_files *files)
{
	int ret = 0;

	if (files->html.sections && ftell(files->html.sections) > 0) {
		FILE *file = fopen(files->html_path, "we");

		if (file)
			html_report_write(&files->html, file, files->command);
		ret = file_close_output(file, files->html_path);
	}
	html_report_close(&files->html);
	return ret;
}
