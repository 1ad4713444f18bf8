"""A write goes no faster than the store takes its files, or they would pile up in memory."""

import os
import time

import pyarrow as pa
import pytest

from storage.rows.batches import MIB
from storage.tables.data_files import ROW_GROUP
from tests.faults.tcp_proxy import TcpProxy
from tests.storage.rows.examples import shape_of
from tests.support.servers import minio

# Arrow fills a part of 10 MiB before it sends any of it.
MOST_AHEAD = 24 * MIB


class SlowProxy(TcpProxy):
    messages = 0  # of at most 64 KiB

    def _pass_on(self, source, target):
        time.sleep(0.002)
        self.messages += 1
        super()._pass_on(source, target)


@pytest.mark.slow
def test_a_write_waits_for_a_slow_store(create, settings):
    shape, ahead = shape_of(x="binary"), []
    table = create(shape, {ROW_GROUP: str(2 * MIB)})

    def batches():
        for given in range(0, 64 * MIB, MIB):
            ahead.append(given - proxy.messages * 2**16)
            yield pa.record_batch([[os.urandom(1024) for __ in range(1024)]], shape.arrow)

    with SlowProxy(minio.port) as proxy:
        settings.S3_ENDPOINT = settings.S3_ENDPOINT.replace(f":{minio.port}", f":{proxy.port}")
        table.append(pa.RecordBatchReader.from_batches(shape.arrow, batches()), {})

    assert max(ahead) < MOST_AHEAD
