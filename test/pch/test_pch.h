/* SPDX-License-Identifier: BSD-3-Clause */
/* Precompiled for the test programs with many source files, which halves their compile time. */
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
