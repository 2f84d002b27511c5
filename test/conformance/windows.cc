// SPDX-License-Identifier: BSD-3-Clause
// The bind and invalidate rules of rxe_check_bind_mw() and rxe_check_invalidate_mw() in Linux.
#include "conformance/case.h"

using namespace fixture;

namespace
{

constexpr Requirement kType1Windows = HasVerbsCap<RDMANIC_VERBS_CAP_MEM_WINDOW>;
constexpr Requirement kType2Windows = HasVerbsCap<RDMANIC_VERBS_CAP_MEM_WINDOW_2B>;
constexpr Requirement kInvalidation = HasVerbsCap<RDMANIC_VERBS_CAP_MEM_EXTENSIONS>;

} // namespace

CASE(WindowRules, Type2CannotBeBoundToZeroBytes, kType2Windows)
{
	const MemoryWindow window(a, RDMANIC_MW_TYPE_2);

	Connect(qa, qb);
	EXPECT_EQ(qa.Execute(Bind(window.GetNextKey(), local_buffer.GetPrefix(0), kRemoteAccess)),
		  RDMANIC_WC_BIND_ERROR);
}

CASE(WindowRules, AZeroBasedRegionCannotBackAWindow, kType1Windows)
{
	const Buffer region(a, 64, kAllAccess | RDMANIC_ACCESS_ZERO_BASED);
	const MemoryWindow window(a, RDMANIC_MW_TYPE_1);
	const Slice range = { region.data, 0, region.length, region.key };

	Connect(qa, qb);
	EXPECT_EQ(qa.Execute(Bind(window.GetNextKey(), range, kRemoteAccess)),
		  RDMANIC_WC_BIND_ERROR);
}

CASE(WindowRules, InvalidationNeedsTheLatestKeyButNoBinding, kType2Windows, kInvalidation)
{
	const MemoryWindow window(a, RDMANIC_MW_TYPE_2);
	const uint32_t stale_key = rdmanic_mw_key(window);
	const uint32_t key = window.GetNextKey();

	Connect(qa, qb);
	ASSERT_EQ(qa.Execute(Bind(key, local_buffer, kRemoteAccess)), RDMANIC_WC_OK);
	ASSERT_EQ(qa.Execute(LocalInvalidate(key)), RDMANIC_WC_OK);
	EXPECT_EQ(qa.Execute(LocalInvalidate(key)), RDMANIC_WC_OK);
	EXPECT_EQ(qa.Execute(LocalInvalidate(stale_key)), RDMANIC_WC_BIND_ERROR);
}

CASE(WindowRules, Type1CannotBeInvalidated, kType1Windows, kInvalidation)
{
	const MemoryWindow window(a, RDMANIC_MW_TYPE_1);
	const uint32_t key = window.GetNextKey();

	Connect(qa, qb);
	ASSERT_EQ(qa.Execute(Bind(key, local_buffer, kRemoteAccess)), RDMANIC_WC_OK);
	EXPECT_EQ(qa.Execute(LocalInvalidate(key)), RDMANIC_WC_BIND_ERROR);
}
