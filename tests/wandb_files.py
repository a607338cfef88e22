"""What the W&B client wrote in offline mode, read back."""

import json
import struct
from dataclasses import dataclass, field

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 2**15, 7


@dataclass
class Log:
    id: str = ""
    name: str = ""
    group: str = ""
    exit_code: int | None = None
    config: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)

    def values(self, key):
        return [(row.get("trainer/global_step"), row[key]) for row in self.rows if key in row]


def records(content):
    """The file is a LevelDB log: blocks of fragments, of which the kinds 1 and 4 end a record."""
    position, pending = HEADER, b""
    while position + HEADER <= len(content):
        if BLOCK - position % BLOCK < HEADER:
            position += BLOCK - position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def read_wandb(path):
    def items(some):
        return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in some}

    log = Log()
    for record in records(path.read_bytes()):
        if record.HasField("run"):
            log.id, log.name, log.group = record.run.run_id, record.run.display_name, record.run.run_group
            log.config |= items(record.run.config.update)
        elif record.HasField("history"):
            log.rows.append(items(record.history.item))
        elif record.HasField("exit"):
            log.exit_code = record.exit.exit_code
    return log
