// SPDX-License-Identifier: BSD-3-Clause
// Lists a process's descriptors and shared mappings, and checks expectations in a child process.
#pragma once

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <functional>
#include <set>
#include <string>

#include <gtest/gtest.h>

namespace fixture
{

inline std::set<int> ListDescriptors()
{
	constexpr int kDescriptorLimit = 256;
	std::set<int> descriptors;

	for (int fd = 0; fd < kDescriptorLimit; fd++) {
		if (fcntl(fd, F_GETFD) >= 0)
			descriptors.insert(fd);
	}
	return descriptors;
}

// Returns the lines of /proc/self/maps whose permissions end in "s".
inline std::set<std::string> ListSharedMappings()
{
	std::ifstream maps("/proc/self/maps");
	std::set<std::string> mappings;

	for (std::string line; std::getline(maps, line);) {
		if (line.at(line.find(' ') + 4) == 's')
			mappings.insert(line);
	}
	return mappings;
}

// Runs `body` in a child. Returns true if it exited normally and no expectation failed.
inline bool RunInChild(const std::function<void()> &body)
{
	constexpr unsigned kTimeoutSeconds = 40;
	const pid_t pid = fork();
	int status = -1;

	if (pid == 0) {
		alarm(kTimeoutSeconds);
		EXPECT_NO_THROW(body());
		_exit(testing::Test::HasFailure());
	}
	waitpid(pid, &status, 0);
	return status == 0;
}

} // namespace fixture
