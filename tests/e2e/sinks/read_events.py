"""Prints, as JSON, what TensorBoard's own reader finds in a folder of event files."""

import io
import json
import sys
from collections import defaultdict

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.util.tensor_util import make_ndarray

DECODERS = {
    "scalars": float,
    "histograms": np.ndarray.tolist,
    "images": lambda a: [int(a[0]), int(a[1]), np.array(Image.open(io.BytesIO(a[2]))).tolist()],
    "text": lambda array: markdown_to_safe_html(array.item()),
}

events = EventAccumulator(sys.argv[1], size_guidance={"tensors": 0}).Reload()
found = defaultdict(dict)
for tag in events.Tags()["tensors"]:
    metadata = events.SummaryMetadata(tag)
    plugin = metadata.plugin_data.plugin_name
    found["titles"][tag] = metadata.display_name
    if plugin == "hparams":
        session = parse_session_start_info_plugin_data(metadata.plugin_data.content)
        found[plugin] = {k: getattr(v, v.WhichOneof("kind")) for k, v in session.hparams.items()}
    else:
        found[plugin][tag] = [
            [event.step, DECODERS[plugin](make_ndarray(event.tensor_proto))]
            for event in events.Tensors(tag)
        ]
json.dump(found, sys.stdout)
