"""For each line of input, prints the curves that TensorBoard finds in a directory."""

import json
import sys

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray


def curves(reader: EventAccumulator) -> dict[str, list[tuple[int, float]]]:
    reader.Reload()
    tags = reader.PluginTagToContent("scalars")
    return {tag: [(p.step, make_ndarray(p.tensor_proto).item()) for p in reader.Tensors(tag)] for tag in tags}


directory = sys.argv[1]
left_open = EventAccumulator(directory)
for _ in sys.stdin:
    views = {
        "left open": curves(left_open),
        "opened now": curves(EventAccumulator(directory)),
        "no purging": curves(EventAccumulator(directory, purge_orphaned_data=False)),
    }
    print(json.dumps(views), flush=True)
