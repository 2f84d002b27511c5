// SPDX-License-Identifier: BSD-3-Clause
// A key reaches the pages that were registered, or nothing.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/regions.h"

extern "C" {
#include "transfer.h"
}

using namespace fixture;

namespace
{

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr uint8_t kOriginal = 1;
constexpr uint8_t kReplacement = 2;
constexpr int kDenied = -1;

uint8_t *MapPages(size_t page_count, void *address = nullptr,
		  int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1)
{
	void *memory = mmap(address, page_count * kPageSize, kReadWrite,
			    flags | (address != nullptr ? MAP_FIXED : 0), fd, 0);

	if (memory == MAP_FAILED)
		throw std::system_error(errno, std::generic_category(), "mmap");
	return static_cast<uint8_t *>(memory);
}

void ReplacePage(uint8_t *address)
{
	*MapPages(1, address) = kReplacement;
}

size_t CountVmas()
{
	std::ifstream maps("/proc/self/maps");

	return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

size_t CountUserfaultfds()
{
	size_t count = 0;

	for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd"))
		count += std::filesystem::read_symlink(entry) == "anon_inode:[userfaultfd]";
	return count;
}

// Makes a system call of this process fail; if `argument` is not 0, only with that second argument.
void DenySyscall(uint32_t number, uint32_t argument, uint32_t error)
{
	sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, argument, 0, argument != 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const sock_fprog program = { std::size(filter), filter };

	ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

void RunInChild(const std::function<void()> &body)
{
	const pid_t pid = fork();
	int status = -1;

	if (pid == 0) {
		alarm(60);
		EXPECT_NO_THROW(body());
		fflush(stdout);
		_exit(testing::Test::HasFailure());
	}
	waitpid(pid, &status, 0);
	EXPECT_EQ(status, 0);
}

// A device, and access to its regions as an engine has it. Closing it frees them.
struct Device {
	explicit Device(const std::string &options = "")
	    : node(loop, MakeUniqueName("local=unmap") + options)
	{
	}

	// Fills the pages with kOriginal first.
	rdmanic_mr *Register(uint8_t *address, size_t page_count = 1) const
	{
		rdmanic_mr *mr;

		memset(address, kOriginal, page_count * kPageSize);
		CheckResult(
			rdmanic_mr_reg(node.pd, address, page_count * kPageSize, kAllAccess, &mr));
		return mr;
	}

	// Returns the byte, or kDenied.
	int ReadByte(const rdmanic_mr *mr, const uint8_t *address) const
	{
		const mkey_access_ctx ctx = { node.pd->table, node.pd, 1 };
		uint8_t byte;

		return mkey_read(&ctx, rdmanic_mr_key(mr), RDMANIC_ACCESS_REMOTE_READ,
				 reinterpret_cast<uintptr_t>(address), &byte, 1)
			       ? byte
			       : kDenied;
	}

	// Returns what a key reads after its page has been replaced.
	int ReadReplacedPage() const
	{
		uint8_t *page = MapPages(1);
		const rdmanic_mr *mr = Register(page);

		ReplacePage(page);
		return ReadByte(mr, page);
	}

	bool HasMonitor() const
	{
		for (unsigned int bit = 0; bit < 64; bit++) {
			if (rdmanic_driver_caps(node.dev).bits >> bit & 1 &&
			    rdmanic_driver_cap_name(bit) == std::string("unmap_monitor"))
				return true;
		}
		return false;
	}

	EventLoop loop;
	Node node;
};

// The calling thread is inside a poll for this object's lifetime.
struct PollScope {
	explicit PollScope(const Device &device) : table(device.node.pd->table)
	{
		mkey_reader_add(table, &reader);
		mkey_reader_enter(&reader);
	}

	~PollScope()
	{
		mkey_reader_leave(&reader);
		mkey_reader_remove(table, &reader);
	}

	mkey_table *table;
	mkey_reader reader = {};
};

// Another user of userfaultfd, which registers ranges as libfabric's memory monitor does.
struct OtherUserfaultfd {
	OtherUserfaultfd()
	{
		uffdio_api api = { .api = UFFD_API };

		EXPECT_EQ(ioctl(fd, UFFDIO_API, &api), 0);
	}

	~OtherUserfaultfd()
	{
		close(fd);
	}

	// Returns 0 or an errno.
	int RegisterPage(const uint8_t *page) const
	{
		uffdio_register request = { { reinterpret_cast<uintptr_t>(page), kPageSize },
					    UFFDIO_REGISTER_MODE_MISSING };

		return ioctl(fd, UFFDIO_REGISTER, &request) == 0 ? 0 : errno;
	}

	int fd = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
};

class Unmap : public testing::Test, protected Device
{
};

TEST_F(Unmap, MunmapRevokesItsPagesInEveryRegionAndDevice)
{
	const Device second;
	uint8_t *pages = MapPages(3);
	const rdmanic_mr *whole = Register(pages, 3);
	const rdmanic_mr *first_page = Register(pages);
	const rdmanic_mr *other = second.Register(pages + kPageSize);

	ASSERT_EQ(munmap(pages + kPageSize, kPageSize), 0);
	ReplacePage(pages + kPageSize);
	EXPECT_EQ(ReadByte(whole, pages + kPageSize - 1), kOriginal);
	EXPECT_EQ(ReadByte(whole, pages + kPageSize), kDenied);
	EXPECT_EQ(ReadByte(whole, pages + 2 * kPageSize - 1), kDenied);
	EXPECT_EQ(ReadByte(whole, pages + 2 * kPageSize), kOriginal);
	EXPECT_EQ(ReadByte(first_page, pages), kOriginal);
	EXPECT_EQ(second.ReadByte(other, pages + kPageSize), kDenied);
}

TEST_F(Unmap, AnyNumberOfHolesStaysRevoked)
{
	constexpr size_t kPageCount = 64;
	uint8_t *pages = MapPages(kPageCount);
	const rdmanic_mr *mr = Register(pages, kPageCount);

	for (size_t i = 1; i < kPageCount; i += 2)
		ReplacePage(pages + i * 7 % kPageCount * kPageSize);
	for (size_t i = 1; i < kPageCount; i += 2)
		EXPECT_EQ(ReadByte(mr, pages + i * kPageSize), kDenied) << i;
	EXPECT_EQ(ReadByte(mr, pages), kOriginal);
}

TEST_F(Unmap, ReregistrationCoversTheNewPages)
{
	uint8_t *page = MapPages(1);
	rdmanic_mr *mr = Register(page);
	rdmanic_mr_attr attr;

	rdmanic_mr_query(mr, &attr);
	for (int round = 0; round < 2; round++) {
		ReplacePage(page);
		EXPECT_EQ(ReadByte(mr, page), kDenied);
		CheckResult(rdmanic_mr_rereg(mr, &attr));
		EXPECT_EQ(ReadByte(mr, page), kReplacement);
	}
}

TEST_F(Unmap, MremapMovesAPartlyRegisteredMappingAndRevokesBothEnds)
{
	uint8_t *source = MapPages(3);
	uint8_t *target = MapPages(3);
	const rdmanic_mr *source_mr = Register(source + kPageSize);
	const rdmanic_mr *target_mr = Register(target + kPageSize);

	ASSERT_EQ(mremap(source, 3 * kPageSize, 3 * kPageSize,
			 MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, target),
		  target);
	source[kPageSize] = kReplacement;
	EXPECT_EQ(ReadByte(source_mr, source + kPageSize), kDenied);
	EXPECT_EQ(ReadByte(target_mr, target + kPageSize), kDenied);
}

TEST_F(Unmap, ShrinkingTheHeapRevokes)
{
	const auto old_break = reinterpret_cast<uintptr_t>(sbrk(3 * kPageSize));
	auto *page = reinterpret_cast<uint8_t *>((old_break / kPageSize + 2) * kPageSize);
	rdmanic_mr *mr = Register(page);

	ASSERT_EQ(reinterpret_cast<uintptr_t>(sbrk(-3 * kPageSize)), old_break + 3 * kPageSize);
	ASSERT_EQ(reinterpret_cast<uintptr_t>(sbrk(3 * kPageSize)), old_break);
	*page = kReplacement;
	EXPECT_EQ(ReadByte(mr, page), kDenied);
}

TEST_F(Unmap, MadvDontneedRevokesPrivatePagesOnly)
{
	uint8_t *private_page = MapPages(1);
	uint8_t *shared_page = MapPages(1, nullptr, MAP_SHARED | MAP_ANONYMOUS);
	const rdmanic_mr *private_mr = Register(private_page);
	const rdmanic_mr *shared_mr = Register(shared_page);

	ASSERT_EQ(madvise(private_page, kPageSize, MADV_DONTNEED), 0);
	ASSERT_EQ(madvise(shared_page, kPageSize, MADV_DONTNEED), 0);
	EXPECT_EQ(ReadByte(private_mr, private_page), kDenied);
	EXPECT_EQ(ReadByte(shared_mr, shared_page), kOriginal);
}

// Whether the key fails or keeps the pages depends on the kernel and the file system.
TEST_F(Unmap, ASharedFileMappingsReplacementIsNotReached)
{
	FILE *file = tmpfile();

	ASSERT_EQ(ftruncate(fileno(file), kPageSize), 0);
	uint8_t *page = MapPages(1, nullptr, MAP_SHARED, fileno(file));
	const rdmanic_mr *mr = Register(page);

	fclose(file);
	EXPECT_EQ(ReadByte(mr, page), kOriginal);
	ReplacePage(page);
	EXPECT_NE(ReadByte(mr, page), kReplacement);
}

void ExpectSysvPagesAreKept(const Device &device)
{
	const int id = shmget(IPC_PRIVATE, 2 * kPageSize, 0600);
	auto *pages = static_cast<uint8_t *>(shmat(id, nullptr, 0));
	rdmanic_mr_attr attr;
	shmid_ds segment;

	shmctl(id, IPC_RMID, nullptr);
	rdmanic_mr *mr = device.Register(pages + 100);

	rdmanic_mr_query(mr, &attr);
	EXPECT_EQ(attr.addr, pages + 100);
	pages[kPageSize] = 7;
	ASSERT_EQ(shmdt(pages), 0);
	ReplacePage(pages + kPageSize);
	EXPECT_EQ(device.ReadByte(mr, pages + kPageSize), 7);
	CheckResult(rdmanic_mr_dereg(mr));
	EXPECT_EQ(shmctl(id, IPC_STAT, &segment), -1) << "the segment is still attached";
}

TEST_F(Unmap, ADetachedSysvSegmentKeepsItsPagesUntilDeregistration)
{
	ExpectSysvPagesAreKept(*this);
}

TEST_F(Unmap, HundredThousandRegionsSplitNoVma)
{
	constexpr size_t kRegionCount = 100000;
	auto *pages = static_cast<uint8_t *>(mmap(nullptr, 2 * kRegionCount * kPageSize, PROT_READ,
						  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	std::vector<rdmanic_mr *> regions(kRegionCount);
	const size_t vma_count = CountVmas();

	for (size_t i = 0; i < kRegionCount; i++)
		CheckResult(rdmanic_mr_reg(node.pd, pages + 2 * i * kPageSize, kPageSize,
					   RDMANIC_ACCESS_REMOTE_READ, &regions[i]));
	EXPECT_LT(CountVmas(), vma_count + 100);
	MapPages(kRegionCount, pages);
	for (size_t i = 0; i < kRegionCount; i++)
		ASSERT_EQ(ReadByte(regions[i], pages + 2 * i * kPageSize),
			  i < kRegionCount / 2 ? kDenied : 0)
			<< i;
	munmap(pages, 2 * kRegionCount * kPageSize);
}

TEST_F(Unmap, RegisteringEachNewMappingLeavesVmasForTheProgram)
{
	constexpr size_t kRegionCount = 70000;
	auto *pages = static_cast<uint8_t *>(mmap(nullptr, kRegionCount * kPageSize, PROT_NONE,
						  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	std::vector<rdmanic_mr *> regions(kRegionCount);
	size_t max_map_count = 0;

	std::ifstream("/proc/sys/vm/max_map_count") >> max_map_count;
	for (size_t i = kRegionCount; i-- > 0;)
		regions[i] = Register(MapPages(1, pages + i * kPageSize));
	EXPECT_LT(CountVmas(), max_map_count * 3 / 4);
	MapPages(kRegionCount, pages);
	for (size_t i = 64; i < kRegionCount; i++)
		ASSERT_EQ(ReadByte(regions[i], pages + i * kPageSize), kDenied) << i;
	munmap(pages, kRegionCount * kPageSize);
}

TEST_F(Unmap, APollMayUnmap)
{
	uint8_t *page = MapPages(1);
	const rdmanic_mr *mr = Register(page);
	const PollScope poll(*this);

	ReplacePage(page);
	EXPECT_EQ(ReadByte(mr, page), kDenied);
}

TEST_F(Unmap, APollMayWaitForTheUnmappingThread)
{
	uint8_t *page = MapPages(1);
	const rdmanic_mr *mr = Register(page);
	const PollScope poll(*this);

	std::thread(ReplacePage, page).join();
	EXPECT_EQ(ReadByte(mr, page), kDenied);
}

TEST_F(Unmap, ABusyLaneNeverReadsTheReplacement)
{
	constexpr int kRoundCount = 200;
	uint8_t *page = MapPages(1);
	std::atomic<const rdmanic_mr *> mr = Register(page);
	std::atomic<int> leak_count = 0;
	const std::jthread lane([&](const std::stop_token &stop) {
		while (!stop.stop_requested()) {
			const PollScope poll(*this);

			leak_count += ReadByte(mr, page) == kReplacement;
		}
	});

	for (int round = 0; round < kRoundCount; round++) {
		ReplacePage(page);
		ASSERT_EQ(ReadByte(mr, page), kDenied);
		mr = Register(page);
	}
	EXPECT_EQ(leak_count, 0);
}

TEST_F(Unmap, AnEventThatIsStillPendingSparesANewRegionAtItsAddress)
{
	uint8_t *page = MapPages(1);

	for (int round = 0; round < 100; round++) {
		CheckResult(rdmanic_mr_dereg(Register(page)));
		std::thread unmapper(MapPages, 1, page, MAP_PRIVATE | MAP_ANONYMOUS, -1);

		while (__atomic_load_n(page, __ATOMIC_RELAXED) == kOriginal)
			std::this_thread::yield();
		rdmanic_mr *mr = Register(page);

		unmapper.join();
		ASSERT_EQ(ReadByte(mr, page), kOriginal) << round;
		ReplacePage(page);
		ASSERT_EQ(ReadByte(mr, page), kDenied) << round;
		CheckResult(rdmanic_mr_dereg(mr));
	}
}

TEST_F(Unmap, MemoryOfAnotherUserfaultfdCanBeRegistered)
{
	const OtherUserfaultfd other;
	uint8_t *private_page = MapPages(1);
	uint8_t *shared_page = MapPages(1, nullptr, MAP_SHARED | MAP_ANONYMOUS);

	*private_page = *shared_page = 0;
	ASSERT_EQ(other.RegisterPage(private_page), 0);
	ASSERT_EQ(other.RegisterPage(shared_page), 0);
	EXPECT_EQ(ReadByte(Register(private_page), private_page), kOriginal);
	const rdmanic_mr *mr = Register(shared_page);

	ReplacePage(shared_page);
	EXPECT_EQ(ReadByte(mr, shared_page), kOriginal);
}

TEST(UnmapMonitor, ClosingTheLastDeviceReleasesItsVmas)
{
	const OtherUserfaultfd other;
	uint8_t *page = MapPages(1);

	{
		const Device device;

		device.Register(page);
		EXPECT_EQ(other.RegisterPage(page), EBUSY);
	}
	EXPECT_EQ(other.RegisterPage(page), 0);
}

TEST_F(Unmap, AForkedChildHasItsOwnMonitor)
{
	uint8_t *page = MapPages(1);
	const rdmanic_mr *mr = Register(page);

	RunInChild([&] {
		EXPECT_EQ(CountUserfaultfds(), 0U);
		ReplacePage(page);
		EXPECT_EQ(Device().ReadReplacedPage(), kDenied);
	});
	EXPECT_EQ(CountUserfaultfds(), 1U);
	EXPECT_EQ(ReadByte(mr, page), kOriginal);
	ReplacePage(page);
	EXPECT_EQ(ReadByte(mr, page), kDenied);
}

TEST(UnmapMonitor, WorksWithoutProcmapQuery)
{
	RunInChild([] {
		constexpr uint32_t kProcmapQuery = _IOWR('f', 17, char[104]);

		DenySyscall(SYS_ioctl, kProcmapQuery, ENOTTY);
		const Device device;

		EXPECT_EQ(device.ReadReplacedPage(), kDenied);
		ExpectSysvPagesAreKept(device);
	});
}

TEST(UnmapMonitor, IsClearedByTheSpecOrWhereTheKernelDeniesUserfaultfd)
{
	const Device cleared(",caps=-unmap_monitor");

	EXPECT_TRUE(Device().HasMonitor());
	EXPECT_FALSE(cleared.HasMonitor());
	EXPECT_EQ(CountUserfaultfds(), 0U);
	EXPECT_EQ(cleared.ReadReplacedPage(), kReplacement);
	RunInChild([] {
		DenySyscall(SYS_userfaultfd, 0, EPERM);
		EXPECT_FALSE(Device().HasMonitor());
	});
}

} // namespace
