// SPDX-License-Identifier: BSD-3-Clause
// How a latency distribution with no sample is reported.
#include <cstdio>
#include <memory>
#include <string>

#include <gmock/gmock.h>

extern "C" {
#include "latency_result.h"
}

using testing::HasSubstr;
using testing::Not;

namespace
{

class EmptyLatencyResult : public testing::Test
{
protected:
	std::string CaptureOutput(void (*print)(FILE *, const latency_result *))
	{
		char *text = nullptr;
		size_t length = 0;
		FILE *stream = open_memstream(&text, &length);

		print(stream, &result);
		fclose(stream);
		return std::unique_ptr<char, decltype(&free)>(text, free).get();
	}

	std::unique_ptr<histogram> latency = std::make_unique<histogram>();
	std::unique_ptr<profile> stages = std::make_unique<profile>();
	latency_result result = { "title", "meaning", latency.get(), stages.get() };
};

TEST_F(EmptyLatencyResult, JsonHasNullForEveryDuration)
{
	const std::string text = CaptureOutput([](FILE *stream, const latency_result *source) {
		json_t *object = latency_result_to_json(source);

		json_dumpf(object, stream, 0);
		json_decref(object);
	});

	EXPECT_THAT(text, HasSubstr(R"("samples": 0, "mean": null, "min": null, "p50": null)"));
	EXPECT_THAT(text, Not(HasSubstr("0.0")));
}

TEST_F(EmptyLatencyResult, HdrOutputHasNoMeasurement)
{
	EXPECT_THAT(CaptureOutput(latency_result_write_hdr), Not(HasSubstr("0.000")));
}

TEST_F(EmptyLatencyResult, AProfileWithNoTracedRequestHasNoTable)
{
	histogram_add(latency.get(), 1234, 1);
	EXPECT_THAT(CaptureOutput(latency_result_print), testing::EndsWith("0 requests traced\n"));
}

} // namespace
