"""Has scapy work out the ICRC of every RoCEv2 frame over IPv4 in a capture, and compares."""

import sys
import zlib

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

ETHERNET_HEADER = 14
UDP_HEADER = 8
OPCODE_PACKED = 0xC0  # its CRC covers only the UDP payload (docs/extensions.md)

checked = 0
for number, (data, _) in enumerate(RawPcapReader(sys.argv[1]), start=1):
    frame = Ether(data)
    if IP not in frame or BTH not in frame:
        continue
    end = ETHERNET_HEADER + frame[IP].len
    if frame[BTH].opcode == OPCODE_PACKED:
        payload = data[:end][ETHERNET_HEADER + 4 * frame[IP].ihl + UDP_HEADER :]
        expected = zlib.crc32(payload[:-4]).to_bytes(4, "little")
    else:
        expected = frame[BTH].compute_icrc(None)
    if expected != data[:end][-4:]:
        sys.exit(f"frame {number} has a wrong ICRC: {frame.summary()}")
    checked += 1
print(checked, "ICRCs agree")
