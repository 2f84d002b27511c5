// SPDX-License-Identifier: BSD-3-Clause
#include "support/traffic.h"

#include <stdexcept>

namespace fixture
{

Traffic::Traffic(Node &from, Node &to, uint32_t size, int family)
    : size_(size), source_(from, size_t{ kDepth } * size), sink_(to, size_t{ kDepth } * size),
      sender_(from), receiver_(to)
{
	Connect(sender_, receiver_, MakeConnParam(), family);
	for (uint32_t i = 0; i < kDepth; i++)
		receiver_.PostRecv(GetSlot(sink_, i));
}

Slice Traffic::GetSlot(const Slice &buffer, uint64_t sequence) const
{
	return buffer.GetRange(sequence % kDepth * size_, size_);
}

void Traffic::PollOnce()
{
	for (; posted_count_ < std::min(delivered_count, completed_count_) + kDepth;
	     posted_count_++)
		sender_.Post(Send(GetSlot(source_, posted_count_).FillRandom(posted_count_)));
	sender_.node.loop.PollOnce();
	for (; const auto wc = sender_.send_cq.PollCompletion(); completed_count_++) {
		if (wc->status != RDMANIC_WC_OK)
			throw std::runtime_error(
				std::string("a SEND failed: ") +
				rdmanic_wc_status_text(rdmanic_wc_status(wc->status)) + "; " +
				sender_.conn->GetInfo().message);
	}
	for (; const auto wc = receiver_.recv_cq.PollCompletion(); delivered_count++) {
		if (wc->status != RDMANIC_WC_OK || wc->length != size_ ||
		    delivered_count == posted_count_ ||
		    !GetSlot(sink_, delivered_count)
			     .HasSameBytes(GetSlot(source_, delivered_count)))
			throw std::runtime_error("message " + std::to_string(delivered_count) +
						 " has an unexpected status, length or payload");
		receiver_.PostRecv(GetSlot(sink_, delivered_count));
	}
}

void Traffic::DeliverMessages(uint64_t count)
{
	const uint64_t target_count = delivered_count + count;

	sender_.node.loop.WaitUntil(
		[&] {
			PollOnce();
			return delivered_count >= target_count;
		},
		"messages");
}

void Traffic::RunFor(uint64_t duration_ns)
{
	const EventLoop &loop = sender_.node.loop;

	for (const uint64_t end_ns = loop.GetTimeNs() + duration_ns; loop.GetTimeNs() < end_ns;)
		PollOnce();
}

Bytes GetDatagramHeader(Node &from, Node &to, const rdmanic_ah_attr &path)
{
	const Buffer header(to, RDMANIC_GRH_BYTES);
	Qp sender(from, MakeQpConfig(RDMANIC_QP_UD));
	Qp receiver(to, MakeQpConfig(RDMANIC_QP_UD));
	const Ah ah(from, path);

	ActivateQp(sender, {});
	ActivateQp(receiver, {});
	receiver.PostRecv(header);
	sender.Execute(Send({}).SetDestination(ah, receiver.GetQpn(), 0));
	receiver.recv_cq.WaitForCompletion();
	return header.CopyBytes();
}

std::string GetOpenError(const std::string &spec)
{
	rdmanic_dev *dev = nullptr;
	rdmanic_lane *lane = nullptr;
	const bool opened =
		rdmanic_dev_open(spec.c_str(), &dev) == 0 && rdmanic_lane_open(dev, &lane) == 0;
	std::string message = opened ? "" : rdmanic_error();

	rdmanic_dev_close(dev);
	return message;
}

Bytes MakeArpRequest(const Mac &mac, const in6_addr &ip, const in6_addr &target)
{
	Bytes frame(6, 0xff);

	frame.append_range(mac);
	frame.insert(frame.end(), { 0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1 });
	frame.append_range(mac);
	frame.insert(frame.end(), &ip.s6_addr[12], std::end(ip.s6_addr));
	frame.resize(frame.size() + mac.size());
	frame.insert(frame.end(), &target.s6_addr[12], std::end(target.s6_addr));
	return frame;
}

} // namespace fixture
